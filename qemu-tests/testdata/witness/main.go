// Witness puts into volumes what is hard to back up, and says what it finds there. Package backupcheck drives it.
//
//	witness count DIR...    counts without end, through a mapped file in each directory
//	witness reached DIR...  prints the count, or fails if the files are not of one instant
//	witness latest DIR...   prints the count while it goes on
//	witness fill DIR MIB    makes files of every kind, with so much data among them
//	witness list DIR        prints all that there is to know about each file
package main

import (
	"log"
	"os"
	"strconv"
)

func main() {
	log.SetFlags(log.Lshortfile)
	switch args := os.Args[2:]; os.Args[1] {
	case "count":
		count(args)
	case "reached":
		reached(args)
	case "latest":
		latest(args)
	case "fill":
		fill(args[0], must(strconv.Atoi(args[1])))
	case "list":
		list(args[0])
	default:
		log.Fatalf("there is no command %q", os.Args[1])
	}
}

func check(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
