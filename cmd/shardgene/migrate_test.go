package main

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/shardgene/shardgene/shard/migration"
)

func TestMigrateAppliesAFileOnce(t *testing.T) {
	inStarter(t)
	const script = "-- 备注\r\nALTER TABLE orders ADD remark TEXT DEFAULT '\x1b[2J';\r\n"
	asUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(script)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("remark.sql", []byte(asUTF16), 0o600))

	stdout, _ := shardgene(t, 0, "", "migrate --dry-run remark.sql")
	require.Contains(t, stdout, `4/4  remark.sql:2  db3  pending  ALTER TABLE orders ADD remark TEXT DEFAULT '\x1b[2J'`)
	require.Error(t, connect(t, 3).Exec("SELECT remark FROM orders").Error)

	steps := results[migration.Step](t, 0, "", "migrate remark.sql")
	require.Len(t, steps, 8)
	require.Equal(t, migration.StateApplied, steps[7].State)
	require.NoError(t, connect(t, 3).Exec("SELECT remark FROM orders").Error)

	require.NoError(t, os.WriteFile("remark.sql", []byte(script), 0o600))
	stdout, _ = shardgene(t, 0, "", "migrate ./remark.sql")
	require.Contains(t, stdout, "Every statement was applied before.")
	shardgene(t, 0, "", "doctor")

	for args, cause := range map[string]string{"missing.sql": "no such file",
		"--skip db1": "name the file", "--skip db9 remark.sql": "FILE:LINE:SHARD"} {
		_, stderr := shardgene(t, 1, "", "migrate "+args)
		require.Contains(t, stderr, cause)
	}
}

func TestMigrateTakesAFolderAndAbandonsAFile(t *testing.T) {
	inStarter(t)
	require.NoError(t, connect(t, 2).Exec("ALTER TABLE orders ADD taken INT").Error)
	require.NoError(t, os.CopyFS("db", fstest.MapFS{
		"2_a/migration.sql":  {Data: []byte("ALTER TABLE orders ADD a INT")},
		"10_b/migration.sql": {Data: []byte("ALTER TABLE orders RENAME COLUMN a TO b;\nALTER TABLE orders ADD taken INT")},
	}))
	_, stderr := shardgene(t, 1, "", "migrate db")
	require.Contains(t, stderr, "10_b/migration.sql:2 on db2")
	stdout, _ := shardgene(t, 0, "", "migrate --abandon db/10_b/migration.sql")
	require.Contains(t, stdout, "The change stays on db0, db1.")

	require.NoError(t,
		os.WriteFile("db/10_b/migration.sql", []byte("ALTER TABLE orders RENAME COLUMN a TO b;\nALTER TABLE orders DROP taken"), 0o600))
	stdout, _ = shardgene(t, 0, "", "migrate db/10_b/migration.sql db/2_a/migration.sql")
	require.Contains(t, stdout, "10_b/migration.sql:2  db3  skipped")
	require.Error(t, connect(t, 0).Exec("SELECT taken FROM orders").Error)
	require.NoError(t, connect(t, 3).Exec("SELECT b FROM orders").Error)
}
