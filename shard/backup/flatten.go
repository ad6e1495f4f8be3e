package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"regexp"
	"slices"

	"github.com/shardgene/shardgene/internal/history"
)

// A binary log has a branch's rows where it was prepared, and its commit further on. A replay runs on one connection, so it
// stalls for good if a transaction in between needs one of the branch's locks. That happens although the original did not
// wait: a unique key's check also locks the next entry, depending on what has been purged. So each branch is replayed as an
// ordinary transaction, at the place of its commit.

var (
	xaStatement = regexp.MustCompile(`^XA (START|END|PREPARE|COMMIT|ROLLBACK) (X'[0-9a-f]*',X'[0-9a-f]*',\d+)( ONE PHASE)?\s*$`)
	// errRestored ends a log where a restore of the database begins in it.
	errRestored = errors.New("the database was restored here")
)

// flattener is the state of flatten.
type flattener struct {
	*bufio.Writer
	// branches has the rows of those that have not ended, by their ids. open is the one whose rows are being read, or nil.
	branches map[string]*bytes.Buffer
	open     *bytes.Buffer
}

// flatten copies mysqlbinlog's output, without its XA statements and those on accounts. Branches that have not ended by its
// end are left prepared, for recovery to decide.
func flatten(to io.Writer, from io.Reader) error {
	f := flattener{Writer: bufio.NewWriter(to), branches: map[string]*bytes.Buffer{}}
	_, _ = f.WriteString("DELIMITER " + delimiter) // Flush returns the error of any write
	err := eachStatement(from, func([]byte) error { return nil }, f.take)
	if errors.Is(err, errRestored) {
		_, err = io.Copy(io.Discard, from)
	}
	for _, id := range slices.Sorted(maps.Keys(f.branches)) {
		if rows := f.branches[id]; rows != f.open && rows.Len() > 0 && err == nil {
			_, _ = f.WriteString("XA START " + id + delimiter + rows.String() + "XA END " + id + delimiter + "XA PREPARE " + id + delimiter)
		}
	}
	return cmp.Or(err, f.Flush())
}

func (f *flattener) take(statement []byte) (err error) {
	encoded, isRows := bytes.CutPrefix(statement, []byte("BINLOG '"))
	switch xa := xaStatement.FindSubmatch(statement); {
	case isRows && f.open != nil:
		return writeRows(f.open, encoded)
	case isRows:
		return writeRows(f, encoded)
	case xa != nil:
		f.takeXA(string(xa[1]), string(xa[2]))
	case bytes.HasPrefix(statement, []byte("CREATE TABLE IF NOT EXISTS "+history.LoadingName)):
		return errRestored
	case !onAccounts.Match(bare(statement)):
		_, err = fmt.Fprintf(f, "%s\n%s", statement, delimiter)
	}
	return err
}

func (f *flattener) takeXA(verb, id string) {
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
			_, _ = f.WriteString("BEGIN" + delimiter + rows.String() + "COMMIT" + delimiter)
		}
	}
}

// The layout of an event of the binary log, by the offsets of its fields.
const (
	kindAt, lengthAt, rowsFlagsAt = 4, 9, 25
	tableMap, rowsQuery           = 19, 29
	endsStatement                 = 1
)

// longestRows keeps a statement's rows within the smallest usual max_allowed_packet, of 4 MiB.
const longestRows = 1 << 20

// writeRows writes the events of a BINLOG statement. All rows that one UPDATE has changed come in one, so it cuts that into
// several. Each begins with the same descriptions of tables, and has its last event marked as a statement's end.
func writeRows(to io.Writer, encoded []byte) error {
	if len(encoded) <= longestRows {
		_, err := fmt.Fprintf(to, "BINLOG '%s%s", encoded, delimiter)
		return err
	}
	var events []byte
	for line := range bytes.FieldsSeq(bytes.TrimSuffix(encoded, []byte("'"))) {
		var err error
		if events, err = base64.StdEncoding.AppendDecode(events, line); err != nil {
			return err
		}
	}
	var tables, rows string
	for len(events) > 0 {
		if len(events) <= rowsFlagsAt || int(binary.LittleEndian.Uint32(events[lengthAt:])) > len(events) {
			return errors.New("an event of the log is damaged")
		}
		event := events[:max(binary.LittleEndian.Uint32(events[lengthAt:]), rowsFlagsAt+1)]
		events = events[len(event):]
		isRows := event[kindAt] != tableMap && event[kindAt] != rowsQuery
		ends := isRows && (len(rows)+len(event) > longestRows || len(events) == 0)
		if ends {
			body, sum := event[:len(event)-crc32.Size], event[len(event)-crc32.Size:]
			hasSum := binary.LittleEndian.Uint32(sum) == crc32.ChecksumIEEE(body)
			if event[rowsFlagsAt] |= endsStatement; hasSum {
				binary.LittleEndian.PutUint32(sum, crc32.ChecksumIEEE(body))
			}
		}
		if text := base64.StdEncoding.EncodeToString(event) + "\n"; isRows {
			rows += text
		} else if event[kindAt] == tableMap {
			tables += text
		}
		if ends {
			if _, err := fmt.Fprintf(to, "BINLOG '\n%s%s'%s", tables, rows, delimiter); err != nil {
				return err
			}
			rows = ""
		}
	}
	return nil
}
