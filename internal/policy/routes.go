package policy

// The webhook server's paths. Those that end in a slash take a policy's name.
const (
	MutatePath    = "/mutate/"
	ValidatePath  = "/validate/"
	WorkloadsPath = "/workloads/"
	CheckPath     = "/check-policy"
	ProbePath     = "/probe"
)

// ProbeAnswer starts the warning by which a replica shows that it got the probe.
// The probe's other warnings are that replica's problems with policies.
const ProbeAnswer = "answered by "
