package reason

func workloadCodes() []Entry {
	return []Entry{}
}
