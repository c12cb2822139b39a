package jsontree_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"graft.sh/graft/internal/jsontree"
)

// decode is the plain reference that the tree is held to.
func decode(t *testing.T, text string) any {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("decoding %q: %v", text, err)
	}
	return value
}

// read decodes a tree through its accessors.
func read(n *jsontree.Node) any {
	switch n.Kind() {
	case jsontree.Object:
		members := map[string]any{}
		for _, kid := range n.Children() {
			if n.Get(kid.Key()) == kid {
				members[kid.Key()] = read(kid)
			}
		}
		return members
	case jsontree.Array:
		items := []any{}
		for _, kid := range n.Items() {
			items = append(items, read(kid))
		}
		return items
	case jsontree.String:
		return n.Str()
	case jsontree.Number:
		return json.Number(n.JSON())
	case jsontree.Bool:
		return n.True()
	default:
		return nil
	}
}

func FuzzParseAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		``, `{}`, ` [ ] `, `{"a":1,"a":2}`, `{"\u0061\/":"\ud83d\ude00\n"}`, `[1,]`, `{"a" 1}`, `-`, `01`, `1.e1`,
		`-0.5E+3`, `"\x"`, `"\u12g4"`, "\"a\tb\"", `nul`, `[true,false,null]x`, `{"é":"` + strings.Repeat("é\\\"", 60) + `"}`,
	} {
		f.Add(seed)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		f.Add(randomJSON(random, 4))
	}
	f.Fuzz(func(t *testing.T, text string) {
		root, err := jsontree.Parse(text)
		if err != nil && strings.Contains(err.Error(), "nested") {
			return
		}
		if valid := json.Valid([]byte(text)); valid != (err == nil) {
			t.Fatalf("Parse(%q) gave %v, but json.Valid gave %v", text, err, valid)
		}
		if err != nil || !utf8.ValidString(text) {
			return
		}
		if got, want := read(root), decode(t, text); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q reads as %#v, want %#v", text, got, want)
		}
	})
}

func TestDeepNestingIsRefused(t *testing.T) {
	if _, err := jsontree.Parse(strings.Repeat("[", 1<<20)); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Fatalf("got %v", err)
	}
}

func TestReadingTooManyValuesIsReported(t *testing.T) {
	root, err := jsontree.Parse("[" + strings.Repeat("0,", 1<<19) + "0]")
	if err != nil || root.Err() != nil {
		t.Fatalf("before reading: %v, %v", err, root.Err())
	}
	root.Items()
	if root.Err() == nil {
		t.Fatal("no error after reading half a million values")
	}
}

func TestValuesPastTheIndexAreStillRead(t *testing.T) {
	item := `{"k":"` + strings.Repeat("x", 100) + `"}`
	text := "[" + strings.Repeat(item+",", 20000) + `{"k":"last"}]`
	root, err := jsontree.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(read(root), decode(t, text)) {
		t.Fatal("the tree differs from the reference")
	}
}

var awkwardKeys = []string{"a", "b", "corp.io/team", "a~b", "~1", "0", "-", "é", "q\"uote", "line\nbreak", "back\\slash", "😀"}

func randomJSON(random *rand.Rand, depth int) string {
	space := func() string { return []string{"", "", "", " ", "\n\t", "\r "}[random.IntN(6)] }
	var parts []string
	switch choice := random.IntN(6); {
	case depth == 0 || choice == 0:
		long := `"` + strings.Repeat("long ", 30) + `"`
		return []string{`true`, `false`, `9007199254740993`, `-1.5e3`, `""`, `"\u00e9]}"`, long}[random.IntN(7)]
	case choice <= 2:
		for range random.IntN(4) {
			parts = append(parts, space()+randomJSON(random, depth-1)+space())
		}
		return "[" + strings.Join(parts, ",") + space() + "]"
	case depth == 1 && choice == 3:
		for i := range 45 + random.IntN(8) { // around the size where lookups switch to a map
			parts = append(parts, fmt.Sprintf(`"k%d":%d`, i, i))
		}
	}
	for _, i := range random.Perm(len(awkwardKeys))[:random.IntN(5)] {
		key := strings.ReplaceAll(string(jsontree.AppendQuoted(nil, awkwardKeys[i])), "é", `\u00e9`)
		parts = append(parts, space()+key+space()+":"+space()+randomJSON(random, depth-1)+space())
	}
	return "{" + strings.Join(parts, ",") + space() + "}"
}

func randomEdit(random *rand.Rand, n *jsontree.Node) {
	kids := n.Children()
	if len(kids) > 0 {
		kid := kids[random.IntN(len(kids))]
		if choice := random.IntN(6); choice == 0 {
			kid.Remove()
			return
		} else if choice < 4 && kid.Kind() >= jsontree.Array {
			randomEdit(random, kid)
			return
		}
	}
	value := jsontree.Literal(randomJSON(random, 2))
	if n.Kind() == jsontree.Array {
		n.Insert(random.IntN(len(kids)+1), value)
	} else {
		n.Set(awkwardKeys[random.IntN(len(awkwardKeys))], value)
	}
}

func TestPatchReproducesTheEdits(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 2))
		text := `{"root":` + randomJSON(random, 4) + `}`
		root, err := jsontree.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		for range 1 + random.IntN(12) {
			randomEdit(random, root)
		}
		patched := applyPatch(t, root, text)
		want := read(root)
		if !reflect.DeepEqual(decode(t, patched), want) || !reflect.DeepEqual(decode(t, root.JSON()), want) {
			t.Fatalf("seed %d: %s on %s gave %s, want %s", seed, root.Patch(), text, patched, root.JSON())
		}
	}
}

func TestEditsThatCancelOutGiveNoPatch(t *testing.T) {
	root := jsontree.Literal(`{"a":"x","list":[1,2]}`)
	root.Set("a", jsontree.Text("y"))
	root.Set("a", jsontree.Literal(`"\u0078"`))
	root.Set("b", jsontree.Text("z")).Remove()
	root.Get("list").Items()[1].Remove()
	root.Append("list", jsontree.Literal("2"))
	if patch := root.Patch(); patch != nil {
		t.Fatalf("got %s", patch)
	}
}

func TestMarksInsideStringsAreNoValues(t *testing.T) {
	for text, want := range map[string]int{`{"a":[1,2],"b":"[,{\",\\","c":3}`: 5, `["a,`: 1, `"`: 0} {
		if got := jsontree.CountValues(text); got != want {
			t.Errorf("%s has %d, want %d", text, got, want)
		}
	}
}

func TestARecycledTreeLeavesNothingToTheNext(t *testing.T) {
	// The sizes lie on both sides of what a room holds.
	for round, size := range []int{3, 60, 400, 1, 70, 130, 2} {
		item := fmt.Sprintf(`{"key%d":[%d]}`, round, size)
		items := strings.Repeat(item+",", size)
		tree, err := jsontree.ParseRecyclable(`{"list":[` + items + `0]}`)
		if err != nil {
			t.Fatal(err)
		}
		for _, kid := range tree.Get("list").Items()[:size] {
			kid.Append(fmt.Sprint("key", round), jsontree.Literal("1"))
			kid.Append(fmt.Sprint("key", round), jsontree.Literal("2"))
		}
		text, want := tree.JSON(), `{"list":[`+strings.ReplaceAll(items, "]", ",1,2]")+`0]}`
		tree.Recycle()
		tree.Recycle() // a second call must not hand the room out twice
		if text != want {
			t.Fatalf("round %d gives %.200s, want %.200s", round, text, want)
		}
	}
}

func TestRevertGoesBackToTheLastCommitAndAPatchCoversThemAll(t *testing.T) {
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 3))
		text := `{"root":` + randomJSON(random, 4) + `}`
		root, err := jsontree.ParseRecyclable(text)
		if err != nil {
			t.Fatal(err)
		}
		committed := decode(t, text)
		for turn := range 1 + random.IntN(6) {
			for range random.IntN(6) {
				randomEdit(random, root)
			}
			now := decode(t, root.JSON())
			if root.Differs() == reflect.DeepEqual(now, committed) || !reflect.DeepEqual(read(root.AsCommitted()), committed) {
				t.Fatalf("seed %d, turn %d: Differs is %t for %s, after %v", seed, turn, root.Differs(), root.JSON(), committed)
			}
			if random.IntN(3) == 0 {
				root.Revert()
			} else {
				root.Commit()
				committed = now
			}
			if root.Edited() || !reflect.DeepEqual(read(root), committed) || !reflect.DeepEqual(decode(t, root.JSON()), committed) {
				t.Fatalf("seed %d, turn %d: got %s, want %v", seed, turn, root.JSON(), committed)
			}
			if patched := applyPatch(t, root, text); !reflect.DeepEqual(decode(t, patched), committed) || root.AsParsed().JSON() != text {
				t.Fatalf("seed %d, turn %d: %s on %s gave %s, want %s", seed, turn, root.Patch(), text, patched, root.JSON())
			}
		}
		root.Recycle()
	}
}

// applyPatch applies a tree's patch to its text, with the API server's own library.
func applyPatch(t *testing.T, root *jsontree.Node, text string) string {
	t.Helper()
	if root.Patch() == nil {
		return text
	}
	patch, err := jsonpatch.DecodePatch(root.Patch())
	if err != nil {
		t.Fatal(err)
	}
	patched, err := patch.Apply([]byte(text))
	if err != nil {
		t.Fatalf("%s on %s: %v", root.Patch(), text, err)
	}
	return string(patched)
}

func TestAnAbsentValueCanBeRead(t *testing.T) {
	absent := jsontree.Literal("{}").Parent()
	if absent.Key() != "" || absent.Str() != "" || absent.Exists() || absent.Parent() != nil || absent.At("a", "b").Items() != nil {
		t.Error("it has something")
	}
}
