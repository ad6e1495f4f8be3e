package table_test

import (
	"strings"
	"testing"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"pgregory.net/rapid"

	"github.com/shardgene/shardgene/internal/layouttest"
	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/table"
)

func TestGoAndSQLFindTheNumberInAnyFormat(t *testing.T) {
	for name, open := range map[string]func(*testing.T) gorm.Dialector{
		"sqlite": func(*testing.T) gorm.Dialector { return sqlite.Open(":memory:") },
		"mysql":  func(t *testing.T) gorm.Dialector { return mysql.Open(testserver.StartMySQL(t).NewDatabase(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			db, err := gorm.Open(open(t))
			require.NoError(t, err)
			layouttest.Check(t, func(t *rapid.T) {
				layout := layouttest.Draw(t)
				id := layouttest.DrawNumber(t, layout)
				text, err := layouttest.DrawFormat(t).Text(layout, id)
				require.NoError(t, err)
				found, ok := table.NumberIn(layout, strings.ToLower(text))
				require.True(t, ok)
				require.Equal(t, id, found)
				for stored, want := range map[string]orderno.ID{text: id, strings.ToLower(text) + "   ": id, id.String(): id, "": 0} {
					require.NoError(t, db.Raw("SELECT CAST("+table.NumberSQL("no")+" AS UNSIGNED) FROM (SELECT ? AS no) t", stored).Row().Scan(&found))
					require.Equal(t, want, found, stored)
				}
			})
		})
	}
}

func TestTextThatNoFormatWritesHasNoNumber(t *testing.T) {
	const digits = "2006924430236033033"
	for _, text := range []string{"", "SO", "SO" + digits[1:], "SO12" + digits, "SO2026010212" + digits,
		"SO-" + digits, digits + "X", "SO9999999999999999999", "SO0000000000000000000",
		"SO" + digits + "7", "20260104" + digits} {
		_, ok := table.NumberIn(orderno.Layout{}, text)
		require.False(t, ok, text)
	}
}

func TestASetNamesTheClosestFormatsProblem(t *testing.T) {
	set := table.Formats{All: []orderno.Format{{Prefix: "SO"}, {Prefix: "SO", CheckDigit: true}, {Prefix: "SO", Dated: true}, {Dated: true}}}
	for _, text := range []string{"2006924430236033033", "so20069244302360330336", "202601022006924430236033033"} {
		id, err := set.Parse(text)
		require.NoError(t, err)
		require.EqualValues(t, 2006924430236033033, id)
	}
	_, err := set.Parse("SO20069244302360330337")
	require.ErrorIs(t, err, orderno.ErrTypo)
	_, err = set.Parse("RF20069244302360330336")
	require.ErrorIs(t, err, orderno.ErrInvalidNumber)
}
