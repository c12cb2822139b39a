package memory

import "testing"

func TestTheSharesFitInTheLimitAndGrowWithIt(t *testing.T) {
	var before Budget
	for mebibytes := 16; mebibytes <= 64<<10; mebibytes++ {
		b := Divide(mebibytes << 20)
		if mebibytes >= 180 && b.Total() > mebibytes<<20 {
			t.Fatalf("at %d MiB the shares add up to %d bytes", mebibytes, b.Total())
		}
		if b.Total() < before.Total() || b.Policies < before.Policies || b.Caches < before.Caches || b.Connections < 192 {
			t.Fatalf("at %d MiB the budget is %+v, after %+v", mebibytes, b, before)
		}
		before = b
	}
}
