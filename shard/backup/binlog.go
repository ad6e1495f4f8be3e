package backup

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// delimiter ends each statement that mysqlbinlog prints.
const delimiter = "/*!*/;\n"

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
	// It reports some damage without failing.
	if ended := program.Wait(); err == nil && (ended != nil || strings.Contains(complaints.String(), "ERROR")) {
		return fmt.Errorf("mysqlbinlog has failed: %.500s", strings.TrimSpace(complaints.String()))
	}
	return err
}

// eachStatement passes on mysqlbinlog's output: its own lines of comment, and the statements between, without their delimiter.
func eachStatement(output io.Reader, comment, visit func([]byte) error) error {
	var statement []byte
	ended := false
	return eachLine(output, func(line []byte) error {
		switch {
		case len(statement) > 0:
		case ended || string(line) == "DELIMITER ;\n":
			ended = true // the rest only puts the session's settings back
			return nil
		case bytes.HasPrefix(line, []byte("#")):
			return comment(line)
		case bytes.HasPrefix(line, []byte("DELIMITER ")) || len(bytes.TrimSpace(line)) == 0:
			return nil
		case bytes.HasPrefix(line, []byte("/*!")) && bytes.HasSuffix(line, []byte("*/;\n")) && !bytes.HasSuffix(line, []byte(delimiter)):
			return visit(bytes.TrimSuffix(line, []byte(";\n"))) // a setting from before the delimiter is set
		}
		statement = append(statement, line...)
		whole, ends := bytes.CutSuffix(statement, []byte(delimiter))
		if !ends {
			return nil
		}
		statement = nil
		return visit(bytes.TrimSpace(whole))
	})
}

// ofDatabase adds the argument that leaves out the server's other databases.
func ofDatabase(db *database, arguments []string) []string {
	return append([]string{"--database=" + db.page.Database}, arguments...)
}

func applyLog(ctx context.Context, db *database, arguments []string, progress io.Writer) error {
	return feed(ctx, db, "--comments", func(to io.Writer) error {
		return readLog(ctx, ofDatabase(db, arguments), func(events io.Reader) error { return flatten(to, io.TeeReader(events, progress)) })
	})
}

var (
	quotedOrComment = regexp.MustCompile("(?s)`[^`]*`" + `|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|/\*[^!].*?\*/|(?:#|-- )[^\n]*`)
	onAccounts      = regexp.MustCompile(
		`(?i)^\s*((CREATE|ALTER|DROP|RENAME)\s+(USER|ROLE)|GRANT|REVOKE|FLUSH|SET\s+(PASSWORD|DEFAULT\s+ROLE))\b`)
	changesTables = regexp.MustCompile(`(?i)^\s*(/\*!\d*\s*)?(CREATE|ALTER|DROP|RENAME|TRUNCATE)\b`)
	// programsName matches up to the name of a view or a routine. The tables that follow are only used.
	programsName = regexp.MustCompile(`(?is)^[^(]*?\s(VIEW|TRIGGER|PROCEDURE|FUNCTION|EVENT)\s+(IF\s+(NOT\s+)?EXISTS\s+)?[^\s(]+`)
	usedTable    = regexp.MustCompile(`(?i)\b(REFERENCES|LIKE)\s+[^\s(]+`)
)

// bare returns a statement without its comments and strings.
func bare(statement []byte) []byte {
	return quotedOrComment.ReplaceAllFunc(statement, func(part []byte) []byte {
		if part[0] == '`' {
			return part
		}
		return []byte(" ")
	})
}

// changedSchemas returns what qualifies the names that a statement changes.
func changedSchemas(statement []byte) (schemas []string) {
	text := bare(statement)
	if !changesTables.Match(text) || onAccounts.Match(text) {
		return nil
	}
	targets := cmp.Or(string(programsName.Find(text)), usedTable.ReplaceAllString(string(text), ""))
	for _, name := range qualified.FindAllStringSubmatch(targets, -1) {
		schemas = append(schemas, strings.Trim(name[1], "`"))
	}
	return schemas
}

// checkStatements reads the logs through, before anything is changed. The log files a statement such as ALTER TABLE under
// its connection's current database, whatever table it names. So one that names another could be missed, or hit that other.
func checkStatements(ctx context.Context, db *database, arguments []string) error {
	others, err := texts(ctx, db.pool, "SELECT schema_name FROM information_schema.schemata WHERE schema_name <> DATABASE()")
	if err != nil {
		return err
	}
	refusal := func(statement []byte) error {
		return refuse("the log has %.120q, which ran with another current database than it names, and so cannot be replayed for one alone; "+
			"stop at an earlier point, or use a later backup", statement)
	}
	// filed counts the statements that are filed under this database.
	filed := map[string]int{}
	err = survey(ctx, ofDatabase(db, arguments), func(statement []byte, schemas []string) error {
		if filed[string(statement)]++; slices.ContainsFunc(schemas, func(schema string) bool { return slices.Contains(others, schema) }) {
			return refusal(statement)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return survey(ctx, arguments, func(statement []byte, schemas []string) error {
		if filed[string(statement)]--; filed[string(statement)] < 0 && slices.Contains(schemas, db.page.Database) {
			return refusal(statement)
		}
		return nil
	})
}

var (
	logStart = regexp.MustCompile(`^#\d.*\tStart: binlog `)
	logEnd   = regexp.MustCompile(`^#\d.*\t(Rotate to |Stop)`)
)

// survey calls visit with each statement that changes something under a qualified name. It refuses a log that was cut short.
// Only a crash leaves one without its last event, and then the next says that the server has started.
func survey(ctx context.Context, arguments []string, visit func(statement []byte, schemas []string) error) error {
	open := false
	comment := func(line []byte) error {
		if logStart.Match(line) && open && !bytes.Contains(line, []byte("at startup")) {
			return refuse("one of the logs breaks off before its end; copy them again")
		}
		open = logStart.Match(line) || (open && !logEnd.Match(line))
		return nil
	}
	return readLog(ctx, append([]string{"--base64-output=DECODE-ROWS"}, arguments...), func(events io.Reader) error {
		return eachStatement(events, comment, func(statement []byte) error {
			if schemas := changedSchemas(statement); schemas != nil {
				return visit(statement, schemas)
			}
			return nil
		})
	})
}
