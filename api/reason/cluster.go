package reason

func clusterCodes() []Entry {
	return []Entry{}
}
