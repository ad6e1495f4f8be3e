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
		xa("ROLLBACK", "bb") + xa("COMMIT", "aa") + xa("COMMIT", "ee") + xa("START", "ff") + rows("cut off") + "DELIMITER ;\n"
	var flat strings.Builder
	require.NoError(t, flatten(&flat, strings.NewReader(log)))
	short := strings.NewReplacer("DO 0\n"+delimiter, "", "BINLOG '\n", "", "\n'"+delimiter, " ", "\n"+delimiter, " ", delimiter, " ")
	require.Equal(t, "BEGIN plain COMMIT SET @@session.sql_mode=0 BEGIN single COMMIT BEGIN late COMMIT "+
		"XA START X'cc',X'31',1 doubtful XA END X'cc',X'31',1 XA PREPARE X'cc',X'31',1 delimiter ;\n", short.Replace(flat.String()))
}
