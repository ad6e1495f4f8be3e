package dialect

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// exactCollation treats two strings as equal only if their bytes are: it is binary, and does not pad.
const exactCollation = "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"

const ofTable = inDatabase + " AND table_name = ?"

func (mysql) Tables(ctx context.Context, conn Conn) ([]string, error) {
	return texts(ctx, conn, "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"+NoLimit)
}

// nextID is the one part of a table's definition that changes with its rows.
var nextID = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

func (mysql) Definition(ctx context.Context, conn Conn, table string) (definition string, err error) {
	if err = One(ctx, conn, "SHOW CREATE TABLE "+Quote(table), new(string), &definition); NoSuchTable(err) {
		return "", nil
	}
	return nextID.ReplaceAllString(definition, ""), err
}

// LastID reads the definition, since information_schema caches that value for a day.
func (mysql) LastID(ctx context.Context, conn Conn, table, column string) (int64, error) {
	var definition string
	err := One(ctx, conn, "SHOW CREATE TABLE "+Quote(table), new(string), &definition)
	found := regexp.MustCompile(`(?i)\n  .?` + regexp.QuoteMeta(column) +
		`.? [^'\n]* AUTO_INCREMENT(?s:.*)\n\) ENGINE=\w+ AUTO_INCREMENT=(\d+)`).
		FindStringSubmatch(definition)
	if found == nil {
		return 0, err
	}
	next, _ := strconv.ParseInt(found[1], 10, 64) // too large a value gives the largest
	return next - 1, nil
}

// columnFacts selects the fields of Column.facts. uniqueFacts selects an index's name and one of its columns.
const (
	columnFacts = `column_name, data_type, COALESCE(collation_name, ''), COALESCE(character_maximum_length, 0),
		column_type LIKE '%unsigned%', extra LIKE '%auto_increment%', data_type = 'binary', extra LIKE '%on update%',
		COALESCE(column_default LIKE 'CURRENT_TIMESTAMP%'
			OR (extra LIKE '%DEFAULT_GENERATED%' AND column_default REGEXP 'now|cur|utc_|unix_'), 0),
		is_nullable = 'YES', is_nullable = 'NO' OR column_default IS NOT NULL,
		CONCAT_WS(' ', IF(is_nullable = 'NO', 'NOT NULL', 'NULL'),
			IF(column_default IS NULL, NULL,
				CONCAT('DEFAULT ', IF(extra LIKE '%DEFAULT_GENERATED%', CONCAT('(', column_default, ')'), QUOTE(column_default)))),
			IF(extra LIKE '%auto_increment%', 'AUTO_INCREMENT', NULL), IF(column_comment = '', NULL, CONCAT('COMMENT ', QUOTE(column_comment))))
		FROM information_schema.columns`
	uniqueFacts = "index_name, IF(sub_part IS NULL, COALESCE(column_name, ''), '') FROM information_schema.statistics"
)

func (c *Column) facts() []any {
	return []any{&c.Name, &c.Type, &c.Collation, &c.Length, &c.Unsigned, &c.AutoIncrement,
		&c.Padded, &c.Touched, &c.Stamped, &c.Nullable, &c.Defaulted, &c.attributes}
}

func (mysql) Columns(ctx context.Context, conn Conn, table string) ([]Column, error) {
	columns, err := all(ctx, conn, "SELECT "+columnFacts+ofTable+" ORDER BY ordinal_position"+NoLimit, []any{table}, (*Column).facts)
	for i := range columns {
		columns[i].Largest = largestInteger(columns[i])
	}
	return columns, err
}

func largestInteger(c Column) int64 {
	bits, narrow := map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32}[c.Type]
	switch {
	case !narrow:
		return math.MaxInt64
	case c.Unsigned:
		return 1<<bits - 1
	}
	return 1<<(bits-1) - 1
}

func (mysql) ForeignKeys(ctx context.Context, conn Conn) ([]ForeignKey, error) {
	return all(ctx, conn, "SELECT constraint_name, table_name, referenced_table_name FROM information_schema.referential_constraints "+
		"WHERE constraint_schema = DATABASE() ORDER BY 2, 1"+NoLimit, nil, func(k *ForeignKey) []any {
		return []any{&k.Name, &k.Table, &k.Referenced}
	})
}

func (mysql) Shape(ctx context.Context, conn Conn, table string) ([]Part, error) {
	return shape(ctx, conn, table,
		`SELECT CONCAT('column ', column_name), CONCAT_WS(' ', column_type, collation_name,
			IF(is_nullable = 'NO', 'NOT NULL', NULL), CONCAT('DEFAULT ', column_default), NULLIF(extra, ''))
			FROM information_schema.columns`+ofTable+" AND column_name <> 'shardgene_gene' ORDER BY ordinal_position"+NoLimit,
		`SELECT DISTINCT CONCAT(IF(MAX(non_unique), '', 'unique '), 'index on (',
			GROUP_CONCAT(COALESCE(column_name, /*!80013 expression, */ '') ORDER BY seq_in_index SEPARATOR ', '), ')'), ''
			FROM information_schema.statistics`+ofTable+" GROUP BY index_name ORDER BY 1"+NoLimit)
}

func (m mysql) CheckGeneColumns(ctx context.Context, conn Conn, table string, columns []GeneColumn) (problem, remedy string, err error) {
	// One ALTER for all, since each rebuilds the table.
	var problems, changes []string
	for _, c := range columns {
		problem, want := columnProblem(c)
		if problem == "" {
			continue
		}
		if c.Key && c.Text {
			server, err := m.Server(ctx, conn)
			if err != nil {
				return "", "", err
			}
			want = textKeyType(c.Stored, server)
		}
		problems = append(problems, fmt.Sprintf("the column %q %s", c.Stored.Name, problem))
		changes = append(changes, fmt.Sprintf("MODIFY %s %s %s", Quote(c.Stored.Name), want, c.Stored.attributes))
	}
	return strings.Join(problems, ", and "),
		fmt.Sprintf("run ALTER TABLE %s %s; drop any foreign key on such a column first", Quote(table), strings.Join(changes, ", ")), nil
}

// columnProblem says why a column cannot carry the gene. Except for a text key, it also
// returns a type that would work.
func columnProblem(c GeneColumn) (problem, want string) {
	stored := c.Stored
	switch {
	case !c.Text && stored.Type != "bigint" && ((!c.Key && !c.Short) || !strings.HasSuffix(stored.Type, "int")):
		want = "BIGINT"
		if stored.Unsigned {
			want += " UNSIGNED"
		}
		return "has the type " + stored.Type + ", which cannot hold all its values", want
	case !c.Text:
		return "", ""
	case !c.Key && (stored.Length < max(NumberDigits, c.Formatted) || (stored.Padded && c.Formatted > 0 && stored.Length != c.Formatted)):
		want = fmt.Sprintf("VARCHAR(%d)", max(20, c.Formatted))
		if stored.Collation != "" {
			want += " COLLATE " + stored.Collation
		}
		return fmt.Sprintf("is not text of at least %d characters, as the model needs", max(NumberDigits, c.Formatted)), want
	case c.Key && (stored.Length == 0 || (stored.Collation != "" && stored.Collation != "utf8mb4_0900_bin")):
		return "would match keys whose genes differ, since its collation is not binary without padding", ""
	}
	return "", ""
}

func textKeyType(stored Column, server Server) string {
	length := min(max(stored.Length, NumberDigits), 191)
	if !server.ExactText {
		return fmt.Sprintf("VARBINARY(%d)", 4*length)
	}
	return fmt.Sprintf("VARCHAR(%d) %s", length, exactCollation)
}
