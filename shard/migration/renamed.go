package migration

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// The journal knows a script by its name. One with a new name that begins with the very
// statements of another, which is no longer there, may have been renamed.

// followRenames gives such a script the journal's entries. complete reports that the scripts are all that there are, as in a folder.
func (r *run) followRenames(ctx context.Context, scripts []*script, complete bool) error {
	gone, known := r.journal.checksums(), r.journal.scripts()
	for _, s := range scripts {
		delete(gone, s.Name)
	}
	for _, s := range scripts {
		if _, isKnown := known[s.Name]; isKnown || s.appliedBy != "" || r.isAnswered(s) {
			continue
		}
		old := s.formerName(gone)
		sameVersion := versionOf(old) != nil && versionOf(old).compare(versionOf(s.Name)) == 0
		switch {
		case old == "":
		case !sameVersion && (!complete || len(gone[old]) < len(s.statements)):
			return refuse(s.Name, 0,
				fmt.Sprintf("it begins with the statements of %s, which was applied, and whether it is that file renamed cannot be told", old),
				fmt.Sprintf("add --skip %s if all of it was applied, --skip %[1]s:LINE for each statement that was, or --redo %[1]s to run them again",
					s.Name))
		default:
			if err := r.journal.rename(ctx, old, s.Name); err != nil {
				return err
			}
			delete(gone, old)
		}
	}
	return nil
}

// isAnswered reports whether the caller has said what is to become of a script.
func (r *run) isAnswered(s *script) bool {
	return slices.Contains(r.Redo, s.Name) || slices.Contains(r.Skip, s.Name) ||
		(s.statements != nil && slices.Contains(r.Skip, s.statements[0].name()))
}

// formerName returns the script whose statements s begins with, or "". One of its own version comes first, and then the longest.
func (s *script) formerName(among map[string][]string) (best string) {
	whole := []string{checksumOf(s.SQL)}
	for _, name := range slices.Sorted(maps.Keys(among)) {
		sums := among[name]
		begins := slices.EqualFunc(sums, s.statements[:min(len(sums), len(s.statements))],
			func(sum string, own *statement) bool { return sum == own.checksum() })
		if !begins && !slices.Equal(sums, whole) {
			continue
		}
		if versionOf(name) != nil && versionOf(name).compare(versionOf(s.Name)) == 0 {
			return name
		}
		if len(sums) > len(among[best]) {
			best = name
		}
	}
	return best
}
