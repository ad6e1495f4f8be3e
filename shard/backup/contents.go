package backup

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Contents is what a dump needs of the database that it is loaded into. A restore checks that before it deletes anything.
type Contents struct {
	// Schema is the database's name on its server, and Collation its default.
	Schema    string `json:"schema,omitempty"`
	Collation string `json:"collation,omitempty"`
	// Tables counts its tables and views.
	Tables int `json:"tables,omitempty"`
	// Definers are the accounts under which its views, triggers, routines and events run.
	Definers []string `json:"definers,omitempty"`
	// Triggers is true if it has triggers or functions, which a server with a binary log lets only some accounts create.
	Triggers bool `json:"triggers,omitempty"`
	// Mentions has those of the cluster's schemas that its definitions name.
	Mentions []string `json:"mentions,omitempty"`
	// LongestLine is in bytes, and must fit the server's max_allowed_packet.
	LongestLine int `json:"longest_line,omitempty"`
	// Rounded names its FLOAT columns, of which mysqldump keeps six digits.
	Rounded []string `json:"rounded,omitempty"`
}

// definitions is what a dump reads as it is when it gets there, and not as of its snapshot.
type definitions struct {
	Contents
	// lines describe all of them. names are those of its tables, views and routines. bytes is the rough size of the rows.
	lines, names []string
	bytes        int64
}

func readDefinitions(ctx context.Context, db *database) (d definitions, err error) {
	const (
		columns  = " FROM information_schema.columns WHERE table_schema = DATABASE()"
		triggers = " FROM information_schema.triggers WHERE trigger_schema = DATABASE()"
		routines = " FROM information_schema.routines WHERE routine_schema = DATABASE()"
	)
	var unsafe string
	err = dialect.One(ctx, db.pool, "SELECT DATABASE(), @@collation_database, COUNT(*), COALESCE(SUM(data_length), 0), "+
		"EXISTS (SELECT 1"+triggers+") OR EXISTS (SELECT 1"+routines+" AND routine_type = 'FUNCTION'), "+
		"COALESCE(MAX(IF(engine NOT IN ('InnoDB', 'MEMORY'), table_name, '')), '') "+
		"FROM information_schema.tables WHERE table_schema = DATABASE()",
		&d.Schema, &d.Collation, &d.Tables, &d.bytes, &d.Triggers, &unsafe)
	if err == nil && unsafe != "" {
		err = refuse("the table %q is not InnoDB, so it cannot be dumped as of one moment; convert it", unsafe)
	}
	for list, query := range map[*[]string]string{
		&d.lines: "SELECT CONCAT_WS(' ', table_name, column_name, column_type)" + columns + " UNION ALL SELECT trigger_name" + triggers +
			" UNION ALL SELECT CONCAT_WS(' ', routine_name, last_altered)" + routines +
			" UNION ALL SELECT event_name FROM information_schema.events WHERE event_schema = DATABASE()" +
			" UNION ALL SELECT CONCAT_WS(' ', table_name, index_name) FROM information_schema.statistics WHERE table_schema = DATABASE()" +
			" UNION ALL SELECT constraint_name FROM information_schema.table_constraints WHERE table_schema = DATABASE()",
		&d.names:   "SELECT LOWER(table_name)" + columns + " UNION SELECT LOWER(routine_name)" + routines,
		&d.Rounded: "SELECT CONCAT(table_name, '.', column_name)" + columns + " AND column_type LIKE 'float%' AND numeric_scale IS NULL",
		&d.Definers: "SELECT definer" + triggers + " UNION SELECT definer" + routines +
			" UNION SELECT definer FROM information_schema.views WHERE table_schema = DATABASE()" +
			" UNION SELECT definer FROM information_schema.events WHERE event_schema = DATABASE()",
	} {
		if err == nil {
			*list, err = texts(ctx, db.pool, query+" ORDER BY 1")
		}
	}
	return d, err
}

var seesAllRoutines = regexp.MustCompile(`^GRANT .*\b(SHOW_ROUTINE|SELECT)\b.* ON \*\.\* `)

// checkSeesAll refuses an account from which MySQL would hide things, since mysqldump then leaves them out without a word.
// Each of its statements names something that does not exist. The error then tells whether the privilege does.
func checkSeesAll(ctx context.Context, db *database) error {
	const absent = "_shardgene_absent"
	var grant string
	showsRoutines := false
	err := dialect.Each(ctx, db.pool, "SHOW GRANTS", nil, []any{&grant}, func() error {
		showsRoutines = showsRoutines || seesAllRoutines.MatchString(grant)
		return nil
	})
	switch {
	case err != nil:
		return err
	case dialect.TableDenied(execAll(ctx, db.pool, "SELECT 1 FROM "+absent)):
		return refuse("its account might not see every table; grant it SELECT on the whole database")
	case dialect.TableDenied(execAll(ctx, db.pool, "CREATE TRIGGER "+absent+" AFTER INSERT ON "+absent+" FOR EACH ROW DO 0")):
		return refuse("its account would not see triggers; grant it TRIGGER on the database")
	case !showsRoutines && dialect.RoutineDenied(execAll(ctx, db.pool, "CALL "+absent+"()")):
		return refuse("its account would not see routines; grant it SHOW_ROUTINE ON *.*")
	}
	return nil
}

// qualified matches a name in a schema, or a column of a table.
var qualified = regexp.MustCompile("(`[^`]+`|[\\pL\\d_$]+)\\s*\\.\\s*(`[^`]+`|[\\pL\\d_$]+)")

// rowsLine matches the lines of a dump that hold rows, and its comments.
var rowsLine = regexp.MustCompile("^(INSERT INTO `[^`]+` (VALUES |\\(`)|-- )")

// pass copies a dump, and notes what it needs. all has the definitions of the whole cluster. It takes the database's name
// out of mysqldump's ALTER DATABASE, by which a clone's restore would change the original.
func (c *Contents) pass(to io.Writer, dump io.Reader, all []definitions) error {
	return eachLine(dump, func(line []byte) error {
		if rest, alters := bytes.CutPrefix(line, []byte("ALTER DATABASE "+dialect.Quote(c.Schema))); alters {
			line = append([]byte("ALTER DATABASE"), rest...)
		}
		if c.LongestLine = max(c.LongestLine, len(line)); !rowsLine.Match(line) {
			c.noteMentions(string(line), all)
		}
		_, err := to.Write(line)
		return err
	})
}

func (c *Contents) noteMentions(line string, all []definitions) {
	for _, name := range qualified.FindAllStringSubmatch(line, -1) {
		schema, object := strings.Trim(name[1], "`"), strings.ToLower(strings.Trim(name[2], "`"))
		isThere := func(d definitions) bool { return d.Schema == schema && slices.Contains(d.names, object) }
		if slices.ContainsFunc(all, isThere) && !slices.Contains(c.Mentions, schema) {
			c.Mentions = append(c.Mentions, schema)
		}
	}
}

// checkFits refuses a database that the dump could not be loaded into, or in which its triggers would fail.
func (c Contents) checkFits(ctx context.Context, db *database) error {
	var packet int
	if err := dialect.One(ctx, db.pool, "SELECT @@GLOBAL.max_allowed_packet", &packet); err != nil {
		return err
	} else if packet <= c.LongestLine {
		return refuse("the dump has a statement of %d bytes; raise the server's max_allowed_packet above that", c.LongestLine)
	}
	for _, definer := range c.Definers {
		at := max(strings.LastIndex(definer, "@"), 0)
		as := "CREATE DEFINER = " + dialect.Quote(definer[:at]) + "@" + dialect.Quote(strings.TrimPrefix(definer[at:], "@"))
		trial := []string{"CREATE TABLE " + trialName + " (id INT PRIMARY KEY)", as + " VIEW " + trialName + "_view AS SELECT 1",
			"SELECT * FROM " + trialName + "_view"}
		if c.Triggers {
			trial = append(trial, as+" TRIGGER "+trialName+" AFTER INSERT ON "+trialName+" FOR EACH ROW DO 0")
		}
		tidy := []string{"DROP VIEW IF EXISTS " + trialName + "_view", "DROP TABLE IF EXISTS " + trialName}
		if err := cmp.Or(execAll(ctx, db.pool, slices.Concat(tidy, trial)...), execAll(ctx, db.pool, tidy...)); err != nil {
			return refuse("the dump has views, triggers or routines of the account %q, which cannot be created here: %v; "+
				"create that account, restore with one that may define for it, and set log_bin_trust_function_creators=1", definer, err)
		}
	}
	return nil
}

// trialName begins the names of what checkFits creates and drops again.
const trialName = "_shardgene_trial"
