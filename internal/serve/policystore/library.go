package policystore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"graft.sh/graft/internal/engine"
)

// A library holds the compiled files, within the memory of a [Room]. Every stored policy counts,
// whether or not it is in force. Those that were there first keep their place.
type library struct {
	compiler *Compiler
	files    map[File]*shelved
}

type shelved struct {
	loaded
	// needs is how much room the file was found to need at least, if it had less.
	needs *allowance
}

// An allowance is memory for one file.
type allowance struct {
	// lasting is for as long as the file is stored. Meanwhile is for its new policies alone,
	// while the versions that they replace are still held.
	lasting, meanwhile int
}

func (a allowance) covers(needs allowance) bool {
	return a.lasting >= needs.lasting && a.meanwhile >= needs.meanwhile
}

func (l *library) load(file File) *loaded {
	if s := l.files[file]; s != nil {
		return &s.loaded
	}
	return &loaded{}
}

// update compiles the files that are new, and forgets those that are gone. Former are the versions that
// are still held elsewhere. If ctx ends first, what was compiled so far is kept for the next time.
func (l *library) update(ctx context.Context, files []File, saved savedState, former []*engine.Policy) error {
	// The saved versions come first, so that no later file can keep a replica from starting.
	var wanted []File
	for _, name := range slices.Sorted(maps.Keys(saved.policies)) {
		wanted = append(wanted, saved.policies[name])
	}
	for _, name := range slices.Sorted(maps.Keys(saved.deleted)) {
		wanted = append(wanted, saved.deleted[name].File)
	}
	savedCount := len(wanted)
	wanted = append(wanted, l.byPrecedence(files, saved)...)
	old := l.files
	l.files = map[File]*shelved{}
	for _, file := range wanted {
		if s := old[file]; s != nil {
			l.shelve(file, s)
		}
	}
	var current *stock // nil when it must be taken anew
	edited := saved.places()
	for i, file := range wanted {
		s := l.files[file]
		if s != nil && s.needs == nil {
			continue
		}
		if current == nil || edited[file.String()] {
			current = new(l.takeStock(files, saved, former, file))
		}
		stock := *current
		if i < savedCount {
			stock.room.lasting = l.compiler.room.Memory + l.compiler.room.Spare
		}
		if s == nil || stock.room.covers(*s.needs) {
			s = l.compile(ctx, file, stock)
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("compiling %s: %w", file, err)
		}
		l.shelve(file, s)
		if s.versions != nil || edited[file.String()] {
			current = nil
		}
	}
	return nil
}

// byPrecedence puts first the edits of what is in force, and last the files that have been refused before.
func (l *library) byPrecedence(files []File, saved savedState) []File {
	inForce := saved.places()
	var edits, fresh, refused []File
	for _, file := range files {
		switch {
		case inForce[file.String()]:
			edits = append(edits, file)
		case l.files[file] == nil:
			fresh = append(fresh, file)
		default:
			refused = append(refused, file)
		}
	}
	return slices.Concat(edits, fresh, refused)
}

// shelve also notes what each version's saved form compiles to, which is the version itself.
func (l *library) shelve(file File, s *shelved) {
	l.files[file] = s
	for _, v := range s.versions {
		if v.File != file {
			l.files[v.File] = &shelved{loaded: loaded{versions: []Version{v}}}
		}
	}
}

// A stock is what the library holds as one more file is about to be compiled.
type stock struct {
	room allowance
	// byText has every version, so that a policy that was moved, or whose neighbour was edited, is held once.
	byText map[versionText]*engine.Policy
	// lasting are the policies that are paid for already.
	lasting sizes
}

type versionText struct{ name, text string }

// sizes holds the memory of each of some policies.
type sizes map[*engine.Policy]int

func (s sizes) add(versions ...Version) {
	for _, v := range versions {
		s[v.Policy] = v.size.memory
	}
}

func (s sizes) total() (bytes int) {
	for _, size := range s {
		bytes += size
	}
	return bytes
}

// held returns every policy in the library.
func (l *library) held() sizes {
	all := sizes{}
	for _, s := range l.files {
		all.add(s.versions...)
	}
	return all
}

func (l *library) takeStock(files []File, saved savedState, former []*engine.Policy, next File) stock {
	s, all, replaced := stock{byText: map[versionText]*engine.Policy{}, lasting: sizes{}}, sizes{}, sizes{}
	for _, p := range former {
		all[p] = p.Size
	}
	for _, shelved := range l.files {
		all.add(shelved.versions...)
		for _, v := range shelved.versions {
			s.byText[versionText{v.Policy.Name, v.Text}] = v.Policy
		}
	}
	// A saved version lasts only while its file is there and does not load.
	unfit := map[string]bool{}
	for _, file := range files {
		s.lasting.add(l.load(file).versions...)
		unfit[file.ConfigMap] = unfit[file.ConfigMap] || l.load(file).versions == nil
	}
	for name, file := range saved.policies {
		switch v, ok := loader(l.load).find(file, name); {
		case ok && next.covers(file):
			replaced.add(v)
		case ok && unfit[file.ConfigMap]:
			s.lasting.add(v)
		}
	}
	// A file may always take the place of what it replaces, even if that is above the limit.
	room := l.compiler.room
	s.room = allowance{max(room.Memory-s.lasting.total(), replaced.total()), room.Memory + room.Spare - all.total()}
	return s
}

func (l *library) compile(ctx context.Context, file File, stock stock) *shelved {
	if file.Key == unread {
		return &shelved{loaded: loaded{err: fmt.Errorf("%s: not read: %w", file, errText)}}
	}
	s := &shelved{}
	var needs allowance
	s.err = l.compiler.Each(ctx, file, func(v Version) error {
		if same := stock.byText[versionText{v.Policy.Name, v.Text}]; same != nil {
			v.Policy = same
		} else {
			needs.meanwhile += v.size.memory
		}
		if _, paid := stock.lasting[v.Policy]; !paid {
			needs.lasting += v.size.memory
		}
		s.versions = append(s.versions, v)
		switch {
		case needs.lasting > stock.room.lasting:
			return fmt.Errorf("%s: %w", file, l.compiler.room.errMemory())
		case needs.meanwhile > max(stock.room.meanwhile, 0):
			return fmt.Errorf("%s: %w", file, errLeaving)
		default:
			return nil
		}
	})
	if s.err != nil {
		s.versions, s.mentions = nil, mentions(file)
	}
	if lacksRoom(s.err) {
		s.needs = &needs
	}
	return s
}
