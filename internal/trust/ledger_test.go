package trust

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

// The file in testdata is what the first release stores. Every release must open it.
func storedLedger(t testing.TB) string {
	text, err := os.ReadFile("testdata/ledger-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(text))
}

func TestTheStoredFormatOpensWhole(t *testing.T) {
	ledger, err := ParseLedger(storedLedger(t))
	if err != nil || ledger == nil {
		t.Fatalf("got %v, %v", ledger, err)
	}
	if len(ledger.CAs) != 2 || !ledger.CAs[0].Served || ledger.CAs[0].ReleasedAt.IsZero() || len(ledger.Revoked) != 1 || ledger.String() != storedLedger(t) {
		t.Errorf("it came out as %s", ledger)
	}
}

func TestADamagedLedgerIsRebuiltAndANewerOneIsLeftAlone(t *testing.T) {
	for _, text := range []string{"", "{", "{}", strings.Replace(storedLedger(t), "BEGIN", "BEGUN", 1)} {
		if ledger, err := ParseLedger(text); ledger != nil || err != nil {
			t.Errorf("%.20q gave %v, %v", text, ledger, err)
		}
	}
	if _, err := ParseLedger(`{"version": 2, "cas": {}}`); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestATimeFromAClockFarAheadIsNotWaitedFor(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	leaf := &Leaf{CA: CA{Fingerprint: "a"}}
	view := &View{Offered: leaf, Ledger: &Ledger{CAs: []Record{{CA: leaf.CA, TrustedAt: now.Add(10 * time.Hour)}}}}
	if got := (Rules{Settle: 5 * time.Second, Grace: 20 * time.Second, Secret: "tls"}).Advance(view, now).CAs[0].TrustedAt; !got.Equal(now) {
		t.Errorf("trustedAt is %s", got)
	}
}

func FuzzLedgerSurvivesBeingStored(f *testing.F) {
	f.Add(storedLedger(f))
	f.Fuzz(func(t *testing.T, text string) {
		if ledger, _ := ParseLedger(text); ledger != nil {
			if again, err := ParseLedger(ledger.String()); err != nil || !ledger.Equal(again) {
				t.Fatalf("%s came back as %v, %v", ledger, again, err)
			}
		}
	})
}
