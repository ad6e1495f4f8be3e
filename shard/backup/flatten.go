package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
)

// A binary log has a branch's rows where it was prepared, and its commit further on. A replay runs on one connection, so it
// stalls for good if a transaction in between needs one of the branch's locks. That happens although the original did not
// wait: a unique key's check also locks the next entry, depending on what has been purged. So each branch is replayed as an
// ordinary transaction, at the place of its commit.

// delimiter ends each statement that mysqlbinlog prints.
const delimiter = "/*!*/;\n"

var xaLine = regexp.MustCompile(`^XA (START|END|PREPARE|COMMIT|ROLLBACK) (X'[0-9a-f]*',X'[0-9a-f]*',\d+)( ONE PHASE)?\n$`)

// flattener is the state of flatten.
type flattener struct {
	*bufio.Writer
	// branches has the rows of those that have not ended, by their ids. open is the one whose rows are being read, or nil.
	branches map[string]*bytes.Buffer
	open     *bytes.Buffer
	inRows   bool
}

// flatten copies mysqlbinlog's output, without its XA statements. Branches that have not ended by its end are left
// prepared, for recovery to decide.
func flatten(to io.Writer, from io.Reader) error {
	f, lines := flattener{Writer: bufio.NewWriter(to), branches: map[string]*bytes.Buffer{}}, bufio.NewReader(from)
	for {
		line, readErr := lines.ReadBytes('\n')
		if err := f.take(line); err != nil || readErr != nil {
			if errors.Is(readErr, io.EOF) {
				readErr = nil
			}
			return cmp.Or(err, readErr, f.Flush())
		}
	}
}

func (f *flattener) take(line []byte) (err error) {
	xa := xaLine.FindSubmatch(line)
	switch {
	case f.open != nil && (f.inRows || bytes.HasPrefix(line, []byte("BINLOG '"))):
		f.inRows = !bytes.HasSuffix(line, []byte(delimiter))
		_, err = f.open.Write(line)
	case xa != nil:
		_, err = f.WriteString(f.replace(string(xa[1]), string(xa[2])) + "\n")
	case string(line) == "DELIMITER ;\n": // the end
		for _, id := range slices.Sorted(maps.Keys(f.branches)) {
			if rows := f.branches[id]; rows != f.open && rows.Len() > 0 {
				_, _ = f.WriteString("XA START " + id + delimiter + rows.String() + "XA END " + id + delimiter + "XA PREPARE " + id + delimiter)
			}
		}
		// After a statement in the character set binary, mysql knows its command only in lower case.
		_, err = f.WriteString("delimiter ;\n") // which also returns an earlier write's error
	default:
		_, err = f.Write(line)
	}
	return err
}

// replace returns the SQL that stands in for an XA statement.
func (f *flattener) replace(verb, id string) string {
	rows := f.branches[id]
	switch verb {
	case "START":
		f.open = &bytes.Buffer{}
		f.branches[id] = f.open
	case "PREPARE":
		f.open = nil
	case "COMMIT", "ROLLBACK":
		delete(f.branches, id)
		if f.open = nil; verb == "COMMIT" && rows != nil && rows.Len() > 0 {
			return "BEGIN" + delimiter + rows.String() + "COMMIT"
		}
	}
	return "DO 0"
}
