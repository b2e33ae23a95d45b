package reason

func nodeCodes() []Entry {
	return []Entry{}
}
