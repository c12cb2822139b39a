package display_test

import (
	"testing"

	"graft.sh/graft/internal/display"
)

func TestAHintNamesOnlyANearWord(t *testing.T) {
	known := []string{"hostPID", "hostIPC", "containers"}
	for word, want := range map[string]string{
		"hostpid": `; did you mean "hostPID"?`, "contaners": `; did you mean "containers"?`, "volumes": "", "": "",
	} {
		if got := display.Hint(word, known); got != want {
			t.Errorf("%q gets %q, want %q", word, got, want)
		}
	}
}

func TestASlipIsAWrongCaseOrTwoLettersOfALongWord(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"hostPid", "hostPID"}: true, {"replcias", "replicas"}: true, {"os", "OS"}: true, {"rule", "role"}: false, {"hostUsers", "hostPID"}: false,
	} {
		if display.IsSlip(pair[0], pair[1]) != want {
			t.Errorf("%q: want %t", pair, want)
		}
	}
}

func TestALineHasNoControlCharacter(t *testing.T) {
	if got := display.Line("a\r\n\x1b[0m\u0085é"); got != "a   [0m é" {
		t.Errorf("got %q", got)
	}
}
