// Package memory divides a replica's memory among the parts whose use depends on input.
// Each part keeps within its share, whatever the others do. docs/reference/limits.md has the table.
package memory

// DefaultLimit is that of the shipped manifests.
const DefaultLimit = 256 << 20

// What does not depend on the limit.
const (
	// program is the binary, the runtime and the clients, with the text of the policies.
	program = 40 << 20
	// compiling is the YAML of one file, and one policy of it.
	compiling = 48 << 20
	// garbage is the least that is left for the collector to work in.
	garbage = 16 << 20
	// connectionSize is an idle TLS connection, with its goroutine and buffers.
	connectionSize = 32 << 10
)

// A Budget is in bytes, but for Connections.
type Budget struct {
	// Policies is for the stored policies, compiled. Spare is for versions on their way out.
	Policies, Spare int
	// Caches is for namespaces, lookups and owners.
	Caches int
	// SmallReviews and LargeReviews are for the bodies of the reviews in progress, and Trees for
	// what rules may build of those that have many values.
	SmallReviews, LargeReviews, Trees int
	Connections                       int
}

// Divide returns the budget for a container's limit. Below some 180 MiB the shares shrink no
// further, and [Budget.Total] is more than the limit.
func Divide(limit int) Budget {
	// Three shares must hold one input of the largest size, so they grow with the limit but do not shrink.
	const (
		spare, large, trees = 8 << 20, 16 << 20, 24 << 20
		fixed               = program + compiling + garbage + spare + large + trees
		most                = 8
	)
	growth := min(max(float64(limit)/DefaultLimit, 1), most)
	scale := growth
	if limit < DefaultLimit {
		scale = max(float64(limit-fixed)/(DefaultLimit-fixed), 0.25)
	}
	return Budget{
		Policies:     int(scale * (32 << 20)),
		Caches:       int(scale*(32<<20)) + max(limit-most*DefaultLimit, 0)/2, // only these have use for more
		SmallReviews: int(scale * (16 << 20)),
		Connections:  int(scale * (24 << 20) / connectionSize),
		Spare:        int(growth * spare),
		LargeReviews: int(growth * large),
		Trees:        int(growth * trees),
	}
}

// Total is what a replica needs if every part is full at once.
func (b Budget) Total() int {
	return program + compiling + garbage +
		b.Policies + b.Spare + b.Caches + b.SmallReviews + b.LargeReviews + b.Trees + b.Connections*connectionSize
}
