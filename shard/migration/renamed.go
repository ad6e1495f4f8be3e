package migration

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// The journal identifies a script by its name. A script with a new name may be a renamed one, if it begins with
// the same statements as a script that is no longer there.

// followRenames moves a renamed script's journal entries to its new name. complete is true if the scripts are
// all that exist, as in a folder.
func (r *run) followRenames(ctx context.Context, scripts []*script, complete bool) error {
	gone, known := r.journal.checksums(), r.journal.scripts()
	for _, s := range scripts {
		delete(gone, s.Name)
	}
	for _, s := range scripts {
		if _, isKnown := known[s.Name]; isKnown || s.appliedBy != "" || r.isAnswered(s) {
			continue
		}
		switch old := s.formerName(gone); {
		case old == "":
		case !sameVersion(old, s.Name) && (!complete || len(gone[old]) < len(s.statements)):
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

// isAnswered reports whether Redo or Skip names the script, or Skip names its first statement.
func (r *run) isAnswered(s *script) bool {
	return r.inRedo(s.Name) || r.inSkip(s.Name) || (s.statements != nil && r.inSkip(s.statements[0].name()))
}

// formerName returns the name of the script whose statements s begins with, or "". It prefers a script of the
// same version, and otherwise the longest.
func (s *script) formerName(among map[string][]string) (best string) {
	whole := []string{checksumOf(s.SQL)}
	for _, name := range slices.Sorted(maps.Keys(among)) {
		sums := among[name]
		begins := slices.EqualFunc(sums, s.statements[:min(len(sums), len(s.statements))],
			func(sum string, own *statement) bool { return sum == own.checksum() })
		if !begins && !slices.Equal(sums, whole) {
			continue
		}
		if sameVersion(name, s.Name) {
			return name
		}
		if len(sums) > len(among[best]) {
			best = name
		}
	}
	return best
}
