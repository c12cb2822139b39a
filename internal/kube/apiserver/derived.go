package apiserver

// DerivedFrom returns the fields of a Pod's spec that the API server works out from
// another field. It does that before calling webhooks and again after, and refuses
// values that differ. So whoever changes the source must remove these.
func DerivedFrom(source string) []string {
	switch source {
	case "priorityClassName":
		return []string{"priority", "preemptionPolicy"}
	case "runtimeClassName":
		return []string{"overhead"}
	default:
		return nil
	}
}
