package backup

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachBranchIsReplayedWhereItCommits(t *testing.T) {
	xa := func(verb, id string) string { return "XA " + verb + " X'" + id + "',X'31',1\n" + delimiter }
	rows := func(text string) string { return "BINLOG '\n" + text + "\n'" + delimiter }
	prepared := func(id, text string) string { return xa("START", id) + rows(text) + xa("END", id) + xa("PREPARE", id) }
	const setting = "SET @@session.sql_mode=0" + delimiter
	log := prepared("aa", "late") + prepared("bb", "undone") + prepared("cc", "doubtful") +
		"BEGIN\n" + delimiter + rows("plain") + "COMMIT" + delimiter +
		xa("START", "dd") + setting + rows("single") + xa("END", "dd") + "XA COMMIT X'dd',X'31',1 ONE PHASE\n" + delimiter +
		xa("START", "ee") + xa("END", "ee") + xa("PREPARE", "ee") + // another database's
		xa("ROLLBACK", "bb") + xa("COMMIT", "aa") + xa("COMMIT", "ee") + "# at 4\nGRANT ALL ON *.* TO somebody\n" + delimiter +
		xa("START", "ff") + rows("cut off") + "DELIMITER ;\n"
	var flat strings.Builder
	require.NoError(t, flatten(&flat, strings.NewReader(log)))
	short := strings.NewReplacer("BINLOG '\n", "", "\n'"+delimiter, " ", "\n"+delimiter, " ", delimiter, " ")
	require.Equal(t, "DELIMITER  BEGIN plain COMMIT SET @@session.sql_mode=0 BEGIN single COMMIT BEGIN late COMMIT "+
		"XA START X'cc',X'31',1 doubtful XA END X'cc',X'31',1 XA PREPARE X'cc',X'31',1 ", short.Replace(flat.String()))
}

func TestAStatementChangesOnlyWhatItNamesAsItsTarget(t *testing.T) {
	for statement, want := range map[string][]string{
		"/* ApplicationName=a tool */ TRUNCATE TABLE\n crm.a":                        {"crm"},
		"RENAME TABLE `shop`.`a` TO `old shop` . a":                                  {"shop", "old shop"},
		"CREATE TABLE crm.b LIKE shop.a":                                             {"crm"},
		"ALTER TABLE orders ADD buyer INT COMMENT 'see shop.users' -- and shop.x":    nil,
		"ALTER TABLE orders ADD FOREIGN KEY (buyer) REFERENCES shop.users (id)":      nil,
		"CREATE DEFINER=`a`@`%` VIEW `all` AS\nSELECT o.id\nFROM shop_1.orders AS o": nil,
		"CREATE DEFINER=`a`@`%` PROCEDURE `crm`.`tidy`() DELETE FROM shop.a":         {"crm"},
		"GRANT ALL ON shop.orders TO a":                                              nil,
		"ANALYZE TABLE shop.orders":                                                  nil,
	} {
		require.Equal(t, want, changedSchemas([]byte(statement)), statement)
	}
}
