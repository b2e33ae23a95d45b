package reason

func kubernetesCodes() []Entry {
	return []Entry{}
}
