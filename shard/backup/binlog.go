package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// readLog runs mysqlbinlog, and passes its output to read.
func readLog(ctx context.Context, arguments []string, read func(io.Reader) error) error {
	var complaints strings.Builder
	program := exec.CommandContext(ctx, "mysqlbinlog", append([]string{"--no-defaults"}, arguments...)...)
	program.Stderr = &complaints
	events, err := program.StdoutPipe()
	if err == nil {
		err = program.Start()
	}
	if err != nil {
		return err
	}
	err = read(events)
	_ = events.Close() // which ends the program after a failure
	// It reports some damage, such as a log that breaks off, without failing.
	if ended := program.Wait(); err == nil && (ended != nil || strings.Contains(complaints.String(), "ERROR")) {
		return fmt.Errorf("mysqlbinlog has failed: %.500s", strings.TrimSpace(complaints.String()))
	}
	return err
}

// ofDatabase adds the argument that leaves out the server's other databases.
func ofDatabase(db *database, arguments []string) []string {
	return append([]string{"--database=" + db.page.Database}, arguments...)
}

func applyLog(ctx context.Context, db *database, arguments []string, progress io.Writer) error {
	apply, err := newClient(ctx, db, "mysql", "--binary-mode", "--skip-comments") // it would send each comment by itself
	if err != nil {
		return err
	}
	statements, err := apply.StdinPipe()
	if err == nil {
		err = apply.start()
	}
	if err != nil {
		return err
	}
	apply.connect()
	err = readLog(ctx, ofDatabase(db, arguments), func(events io.Reader) error { return flatten(statements, io.TeeReader(events, progress)) })
	_ = statements.Close() // wait reports what matters
	return cmp.Or(apply.wait(), err)
}

var (
	destructive = regexp.MustCompile(`(?i)^\s*(DROP|TRUNCATE|ALTER|RENAME)\b`)
	// unrelated matches the lines that may name a database without changing it.
	unrelated = regexp.MustCompile(`(?i)^\s*(#|/\*!\d+ SET |SET |GRANT |REVOKE |ANALYZE |OPTIMIZE |FLUSH )`)
)

// checkStatements reads the logs through, before anything is changed. The log files a statement such as ALTER TABLE under
// its connection's current database, whatever table it names. So one that names another could be missed, or hit that other.
func checkStatements(ctx context.Context, db *database, arguments []string) error {
	schemas, err := texts(ctx, db.pool, "SELECT schema_name FROM information_schema.schemata WHERE schema_name <> DATABASE()")
	if err != nil {
		return err
	}
	var others []*regexp.Regexp
	for _, schema := range schemas {
		others = append(others, mentionOf(schema))
	}
	// filed counts the lines that name this database, and are filed under it.
	own, filed := mentionOf(db.page.Database), map[string]int{}
	refusal := func(line []byte) error {
		return refuse("the log has %.120q, which ran with another current database than it names, and so cannot be replayed for one alone; "+
			"stop at an earlier point, or use a later backup", bytes.TrimSpace(line))
	}
	err = eachStatementLine(ctx, ofDatabase(db, arguments), func(line []byte) error {
		if own.Match(line) {
			filed[string(line)]++
		}
		if destructive.Match(line) && slices.ContainsFunc(others, func(other *regexp.Regexp) bool { return other.Match(line) }) {
			return refusal(line)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return eachStatementLine(ctx, arguments, func(line []byte) error {
		if !own.Match(line) {
			return nil
		}
		if filed[string(line)]--; filed[string(line)] < 0 && !onlyUses(line, own) {
			return refusal(line)
		}
		return nil
	})
}

var definesProgram = regexp.MustCompile(`(?i)^\s*CREATE\b.*?\b(VIEW|TRIGGER|PROCEDURE|FUNCTION|EVENT)\s+(IF NOT EXISTS\s+)?(\S+)`)

// onlyUses reports whether the line defines another database's view or routine, which only uses this one's tables.
func onlyUses(line []byte, own *regexp.Regexp) bool {
	program := definesProgram.FindSubmatch(line)
	return program != nil && !own.Match(program[3])
}

var (
	logStart = regexp.MustCompile(`^#\d.*\tStart: binlog `)
	logEnd   = regexp.MustCompile(`^#\d.*\t(Rotate to |Stop)`)
)

// eachStatementLine also refuses a log that was cut short. Only a crash leaves one without its last event, and then the next
// says that the server has started.
func eachStatementLine(ctx context.Context, arguments []string, visit func(line []byte) error) error {
	return readLog(ctx, append([]string{"--base64-output=DECODE-ROWS"}, arguments...), func(events io.Reader) error {
		for lines, open := bufio.NewReader(events), false; ; {
			line, err := lines.ReadBytes('\n')
			switch {
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
			case logStart.Match(line) && open && !bytes.Contains(line, []byte("at startup")):
				err = refuse("one of the logs breaks off before its end; copy them again")
			case logStart.Match(line) || logEnd.Match(line):
				open = logStart.Match(line)
			case !unrelated.Match(line):
				err = visit(line)
			}
			if err != nil {
				return err
			}
		}
	})
}
