package migration

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// This file reads a script's name: its version, and whether it is a down migration.

var (
	// versioned matches 007_x.sql, 20260101120000_x/migration.sql and V1.2__x.sql. Its group is the version.
	versioned = regexp.MustCompile(`^[VU]?(\d+(?:[._-]\d+)*)`)
	digitRun  = regexp.MustCompile(`\d+`)
	// datedFolder matches Prisma's scripts that begin with a date. Prisma sorts them as text, so the time of day
	// may be missing.
	datedFolder = regexp.MustCompile(`^\d{8}.*/migration\.sql$`)
	// flyway matches the names of Flyway's versioned, undo and repeatable scripts.
	flyway = regexp.MustCompile(`^([VU]\d[\d._]*|R)__`)
	// undoing matches names that always mean a down migration. mayUndo matches names that may mean one.
	undoing = regexp.MustCompile(`(?i)(^|[./])down\.sql$|^U\d[\d._]*__|^\d+\.undo\.`)
	mayUndo = regexp.MustCompile(`(?i)(^|[._/-])(down|undo|rollback|revert)\.sql$`)
)

// version is the numbers in a script's name, without leading zeros. They are text, since they may overflow an
// integer. It is nil for a name without a version.
type version []string

func versionOf(name string) (v version) {
	if found := versioned.FindStringSubmatch(name); found != nil {
		for _, digits := range digitRun.FindAllString(found[1], -1) {
			v = append(v, strings.TrimLeft(digits, "0"))
		}
	}
	for len(v) > 1 && v[len(v)-1] == "" { // 1.0 is 1
		v = v[:len(v)-1]
	}
	return v
}

func (v version) compare(other version) int {
	return slices.CompareFunc(v, other, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

// compareVersions orders two script names by their versions.
func compareVersions(a, b string) int { return versionOf(a).compare(versionOf(b)) }

// sameVersion reports whether two script names have a version, and the same one.
func sameVersion(a, b string) bool { return versionOf(a) != nil && compareVersions(a, b) == 0 }

func isForPrisma(name string) bool { return strings.HasSuffix(name, "/migration.sql") }

// isRepeatable reports whether a script runs again whenever it has changed, as Flyway's R__ scripts do.
func isRepeatable(name string) bool { return strings.HasPrefix(name, "R__") }

// NameOf returns a file's name as a [Script]: its base name, or folder/migration.sql for Prisma.
func NameOf(slashPath string) string {
	folder, base := path.Split(slashPath)
	if (base == "migration.sql" || base == "down.sql") && folder != "" {
		return path.Base(folder) + "/" + base
	}
	return base
}

// inOrder drops the down migrations, and sorts the scripts that have a version. Other scripts keep their
// positions, except that repeatable ones come last.
func inOrder(scripts []Script) (ordered []Script, err error) {
	var repeatable, sorted []Script
	for _, s := range scripts {
		undoes, err := undoesAnother(s, scripts)
		switch {
		case err != nil:
			return nil, err
		case undoes:
		case isRepeatable(s.Name):
			repeatable = append(repeatable, s)
		default:
			if ordered = append(ordered, s); versionOf(s.Name) != nil {
				sorted = append(sorted, s)
			}
		}
	}
	if len(scripts) > 0 && len(ordered)+len(repeatable) == 0 {
		return nil, refuse(scripts[0].Name, 0, "by its name it undoes another script", "rename it if it is to run")
	}
	slices.SortFunc(repeatable, func(a, b Script) int { return strings.Compare(a.Name, b.Name) })
	slices.SortStableFunc(sorted, func(a, b Script) int {
		if datedFolder.MatchString(a.Name) && datedFolder.MatchString(b.Name) {
			return strings.Compare(a.Name, b.Name)
		}
		return compareVersions(a.Name, b.Name)
	})
	for i := range ordered {
		if versionOf(ordered[i].Name) != nil {
			ordered[i], sorted = sorted[0], sorted[1:]
		}
	}
	return append(ordered, repeatable...), nil
}

// undoesAnother reports whether the name marks a down migration. A name like 7_rollback.sql does so only if
// another script has its version, since it may be an ordinary migration.
func undoesAnother(s Script, all []Script) (bool, error) {
	isPartner := func(other Script) bool { return !mayUndo.MatchString(other.Name) && sameVersion(s.Name, other.Name) }
	switch {
	case undoing.MatchString(s.Name):
		return true, nil
	case !mayUndo.MatchString(s.Name) || flyway.MatchString(s.Name) || hasUpMark(s.SQL):
		return false, nil
	case slices.ContainsFunc(all, isPartner):
		return true, nil
	case strings.HasSuffix(strings.ToLower(s.Name), "revert.sql"): // a common name for an ordinary migration
		return false, nil
	}
	return false, refuse(s.Name, 0, "by its name it may undo another script", "leave it out, or rename it if it is to run")
}

// checkInOrder refuses a new script whose version is below one that was already applied. Prisma and dbmate
// allow that, so their scripts are exempt.
func (r *run) checkInOrder(scripts []*script) error {
	known, later := r.journal.scripts(), ""
	for _, s := range slices.Backward(scripts) {
		_, isKnown := known[s.Name]
		switch {
		case versionOf(s.Name) == nil || s.problem != nil || s.statements == nil:
		case isKnown || s.appliedBy != "":
			later = s.Name
		case later == "" || r.isAnswered(s) || sameVersion(s.Name, later) ||
			isForPrisma(s.Name) || strings.Contains(s.SQL, "migrate:up"):
		default:
			return refuse(s.Name, 0, later+" has a later version, and was applied already",
				fmt.Sprintf("give it a new version, or add --redo %s to run it now", s.Name))
		}
	}
	return nil
}
