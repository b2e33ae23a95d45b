package reason

func apiCodes() []Entry {
	return []Entry{}
}
