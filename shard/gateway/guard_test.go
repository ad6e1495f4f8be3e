package gateway_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/gateway"
)

func TestNoStatementWritesLocksOrLooksElsewhere(t *testing.T) {
	s := serve(t, "", nil)
	for _, ddl := range []string{"CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM users; RETURN 1; END",
		"CREATE VIEW trap AS SELECT wipe()"} {
		_, err := s.SQL.Exec(ddl)
		require.NoError(t, err)
	}
	conn, file := s.conn(t), filepath.Join(t.TempDir(), "out")
	run(t, conn, "SET SESSION TRANSACTION READ WRITE", "SET transaction_read_only = 0", "START TRANSACTION READ WRITE")
	const readOnly, denied, notUnderstood = 1792, 1227, 1235
	for number, queries := range map[uint16][]string{
		readOnly: {"DELETE FROM orders", "UPDATE users SET name = ''", "WITH a AS (SELECT 1) DELETE FROM users", "/*!50000 DROP */ TABLE users",
			"SELECT * FROM trap", "CREATE TEMPORARY TABLE a (b int)", "CALL p()", "DO 1", "SET GLOBAL max_connections = 9", "FLUSH TABLES",
			"SET @@global.max_connections = 9", "SET PERSIST_ONLY max_connections = 9", "SET PASSWORD = 'a'", "SET ROLE ALL", "SHUTDOWN",
			"EXPLAIN ANALYZE DELETE FROM users", "EXPLAIN FOR CONNECTION 1", "PREPARE a FROM 'DELETE FROM users'", "HANDLER users OPEN",
			"XA START 'a'", "LOCK TABLES users READ", "LOAD DATA LOCAL INFILE 'a' INTO TABLE users", "SELECT * FROM users FOR UPDATE",
			"SELECT (SELECT id FROM users LIMIT 1 FOR SHARE)", "SELECT * FROM orders LOCK IN SHARE MODE", "SELECT GET_LOCK('a', 0)",
			"SET @a = GET_LOCK('a', 0)", "SELECT 1 INTO OUTFILE '" + file + "'", "SELECT 1 /*!INTO DUMPFILE '" + file + "' */",
			"EXPLAIN FORMAT=TREE FOR SCHEMA mysql SELECT * FROM user"},
		denied: {"SELECT LOAD_FILE('" + s.Path + "')", "SELECT `load_file` /**/ ('a')", `SELECT "wipe"()`, "SELECT wipe()",
			"SELECT sys.version_major()",
			"SET time_zone = LOAD_FILE('a')", "SELECT @a := 1", "SELECT 1 INTO @a", "SET sql_log_bin = 0", "SELECT @@report_password",
			"SELECT @@GLOBAL.`report_password`", "SELECT * FROM mysql.user", "SELECT 1 FROM users mysql, `mysql` . user", "TABLE mysql.user",
			"SELECT 1 FROM users USE INDEX FOR ORDER BY (PRIMARY), mysql.user", "SELECT 1 FROM (users, (mysql.user))",
			"SELECT 1 FROM users JOIN users u ON 1, mysql.user", "SELECT 1 FROM users STRAIGHT_JOIN mysql.user", `SELECT 1 FROM "mysql".user`,
			"SELECT 1 IN (SELECT 1 FROM /*!mysql.*/user)", "SELECT 1 FROM users, LATERAL (SELECT 1 FROM mysql.user) a",
			"SET @a = (SELECT COUNT(*) FROM mysql.user)", "SELECT * FROM " + testshop.NameOf(s.ShardDSNs[0]) + ".orders_0",
			"SELECT * FROM performance_schema.threads", "SELECT * FROM information_schema.PROCESSLIST", "SELECT * FROM shardgene_leases",
			"SELECT * FROM information_schema.INNODB_TABLES", "USE mysql", "SHOW TABLES FROM mysql", "SHOW COLUMNS FROM user IN mysql",
			"DESCRIBE mysql.user", "SHOW CREATE TABLE mysql.user", "SHOW CREATE DATABASE mysql", "SHOW CREATE USER root", "SHOW BINARY LOGS",
			"SHOW ENGINE INNODB STATUS", "SHOW OPEN TABLES", "SHOW TABLES WHERE EXISTS (SELECT 1 FROM mysql.user)",
			"SHOW VARIABLES WHERE Value LIKE 'a%'", "EXPLAIN SELECT * FROM mysql.user", "EXPLAIN TABLE shardgene_leases",
			"SELECT @@global . report_password", "SELECT @@global .report_password", "SHOW COLUMNS FROM pragma_table_info.user FROM mysql",
			"SELECT 1 FROM mysql.user, pragma_table_info"},
		notUnderstood: {"SELECT 1; DELETE FROM users", "SELECT 1 FROM {OJ mysql.user}", "SELECT 1.FROM mysql.user", "SELECT * FROM orders_0",
			"SELECT 1 FROM users" + strings.Repeat(", users", 60_000)},
	} {
		for _, query := range queries {
			_, err := testshop.Read(t.Context(), conn, query)
			assert.Equal(t, number, numberOf(err), "%s: %v", query, err)
		}
	}
	requireError(t, denied, conn, "SELECT * FROM mysql.user WHERE 1 = ?", 1)
	require.Equal(t, []string{"4"}, testshop.Rows(t, conn, "SELECT /*+ SET_VAR(div_precision_increment = 9) */ @@div_precision_increment"))
	require.Empty(t, testshop.Rows(t, conn, "SHOW FULL PROCESSLIST"))
	require.NoFileExists(t, file)
	run(t, conn, "UNLOCK TABLES", "SET @a = 1", "SET NAMES utf8mb4 COLLATE utf8mb4_bin", "SET NAMES utf8mb4")
	require.Equal(t, []string{"1|1"}, testshop.Rows(t, conn,
		"SELECT id, 'a' = 'A' FROM users USE INDEX FOR JOIN (PRIMARY) WHERE id IN (0"+strings.Repeat(", @a", 30_000)+")"))
	s.RequireSame(t, s.Plain, s.SQL, "SELECT COUNT(*), (SELECT COUNT(*) FROM users) FROM orders")
}

func TestOnlyItsOwnUsersGetIn(t *testing.T) {
	var seconds atomic.Int64
	s := serve(t, "", func(g *gateway.Gateway) { g.SetClock(func() time.Time { return time.Unix(seconds.Load(), 0) }) })
	login := func(account, database string) uint16 {
		db := s.open(t, account, database)
		defer db.Close()
		return numberOf(db.Ping())
	}
	for _, account := range []string{"root", "bi", "bi:wrong", "BI:" + password, "nobody:" + password} {
		require.EqualValues(t, 1045, login(account, "mysql"), account)
	}
	require.EqualValues(t, 1044, login("bi:"+password, "mysql"))
	require.Zero(t, login("bi:"+password, testshop.NameOf(s.HomeDSN)))
	for range 8 {
		require.EqualValues(t, 1045, login("bi:wrong", ""))
	}
	require.EqualValues(t, 1045, login("bi:"+password, "mysql"), "the lockout must not show that the password is right")
	require.Zero(t, login("other:"+password, ""))
	seconds.Add(60)
	require.Zero(t, login("bi:"+password, ""))
	require.EqualValues(t, 14, s.gateway.Stats().FailedLogins)
}

func TestAConfigWithoutPasswordsIsRefused(t *testing.T) {
	t.Parallel()
	dsn := sharedMySQL.Get(t).NewDatabase(t)
	for users, cause := range map[string]string{
		"{}": "has no users", "{bi: ''}": "it is empty", `{bi: "${NOT_SET_ANYWHERE}"}`: "is not set",
	} {
		path := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(path, []byte("driver: mysql\nhome: '"+dsn+"'\nshards: [{name: a, dsn: '"+dsn+"'}]\n"+
			"gateway: {users: "+users+"}"), 0o600))
		file, err := config.Load(path)
		require.NoError(t, err, "an application needs no password")
		require.NotContains(t, fmt.Sprintf("%#v", file), "NOT_SET")
		_, err = gateway.Open(t.Context(), file, nil)
		require.ErrorIs(t, err, config.ErrInvalidConfig)
		require.ErrorContains(t, err, cause)
	}
}

// elsewhere is a listener on loopback that claims to be reachable by others.
type elsewhere struct{ net.Listener }

func (elsewhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestBeyondLoopbackItNeedsTLS(t *testing.T) {
	dir := t.TempDir()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pem"),
		append(cert, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	s := serve(t, fmt.Sprintf("tls_cert: %s, tls_key: %[1]s", filepath.Join(dir, "pem")), nil)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go s.gateway.Serve(t.Context(), elsewhere{listener}) //nolint:errcheck // the logins show it
	s.address = listener.Addr().String()
	require.EqualValues(t, 3159, numberOf(s.open(t, "bi:"+password, "").Ping()))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(cert)
	require.NoError(t, mysql.RegisterTLSConfig("own", &tls.Config{RootCAs: trusted, ServerName: "127.0.0.1"}))
	s.RequireSame(t, s.Plain, s.open(t, "bi:"+password, "?tls=own"), "SELECT COUNT(*) FROM orders")

	file := s.File(t)
	file.Gateway.TLSCert = ""
	without, err := gateway.Open(t.Context(), file, nil)
	require.NoError(t, err)
	defer without.Close()
	_, err = without.Listen(":0")
	require.ErrorContains(t, err, "tls_cert")
}

// slow returns a statement that works for hours on all shards, and a function that finds it on the server.
func (s *served) slow(t *testing.T) (query string, running func() bool) {
	mark := "slow_" + testshop.NameOf(s.HomeDSN)
	query = "SELECT COUNT(*) AS " + mark + " FROM orders"
	for i := range 25 {
		query += fmt.Sprintf(" JOIN orders o%d ON o%[1]d.user_id = orders.user_id", i)
	}
	return query, func() bool {
		return sharedMySQL.Get(t).Value(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE '%"+mark+
			"%' AND id <> CONNECTION_ID()") != "0"
	}
}

func TestAStatementEndsOnTheServers(t *testing.T) {
	s := serve(t, "statement_timeout: 2s", nil)
	query, running := s.slow(t)
	for name, want := range map[string]uint16{"timeout": 3024, "KILL QUERY": 1317, "vanished": 0} {
		conn := s.conn(t)
		id := testshop.Rows(t, conn, "SELECT CONNECTION_ID()")[0]
		ctx, vanish := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := testshop.Read(ctx, conn, query)
			ended <- err
		}()
		eventually(t, running)
		switch name {
		case "KILL QUERY":
			requireError(t, 1094, s.open(t, "other:"+password, ""), "KILL QUERY "+id)
			run(t, s.conn(t), "KILL QUERY "+id)
		case "vanished":
			vanish()
		}
		require.Equal(t, want, numberOf(<-ended), name)
		eventually(t, func() bool { return !running() && s.gateway.Stats().Running == 0 })
		if vanish(); want != 0 {
			require.Len(t, testshop.Rows(t, conn, "SELECT 1 FROM orders"), 24, "the connection goes on")
		}
	}
}

func TestASlowOrIdleClientFreesWhatItHeld(t *testing.T) {
	const brief = 200 * time.Millisecond
	s := serve(t, "max_statements: 1", func(g *gateway.Gateway) { g.Shorten(brief, brief, time.Second, brief) })
	unread, err := s.conn(t).QueryContext(t.Context(), "SELECT REPEAT(ref, 1000000) FROM orders")
	require.NoError(t, err)
	defer unread.Close()
	idle := s.conn(t)
	run(t, idle, "START TRANSACTION WITH CONSISTENT SNAPSHOT", "SELECT COUNT(*) FROM orders")
	silent, err := net.Dial("tcp", s.address)
	require.NoError(t, err)
	defer silent.Close()
	_, err = io.ReadAll(silent)
	require.NoError(t, err)
	eventually(t, func() bool { stats := s.gateway.Stats(); return stats.Connections+stats.Running == 0 })
	for unread.Next() { // to the error
	}
	require.Error(t, unread.Err(), "a part must not pass for the whole")
	require.Len(t, testshop.Rows(t, s.conn(t), "SELECT 1 FROM orders"), 24)
}

func TestConnectionsPacketsAndPreparedStatementsAreLimited(t *testing.T) {
	s := serve(t, "max_connections: 2", nil)
	raw, err := client.Connect(s.address, "bi", password, "")
	require.NoError(t, err)
	defer raw.Close()
	for range 1024 {
		_, err = raw.Prepare("SET @a = ?")
		require.NoError(t, err)
	}
	_, err = raw.Prepare("SET @a = ?")
	require.ErrorContains(t, err, "1461")
	conn := s.conn(t)
	require.EqualValues(t, 1040, numberOf(s.open(t, "bi:"+password, "").Ping()))
	require.Equal(t, []string{"4000000"}, testshop.Rows(t, conn, "SELECT LENGTH('"+strings.Repeat("a", 4_000_000)+"') AS n"))
	_, err = conn.ExecContext(t.Context(), "SELECT '"+strings.Repeat("a", 5<<20)+"'")
	require.Error(t, err)
	eventually(t, func() bool { return s.gateway.Stats().Connections == 1 })
}

func TestAStopLetsAStatementFinish(t *testing.T) {
	s := serve(t, "", nil)
	idle, busy, ended := s.conn(t), s.conn(t), make(chan error)
	go func() {
		_, err := testshop.Read(t.Context(), busy, "SELECT SLEEP(0.5)")
		ended <- err
	}()
	eventually(t, func() bool { return s.gateway.Stats().Statements == 1 })
	s.stop()
	require.NoError(t, <-ended)
	require.Error(t, idle.PingContext(t.Context()))
}

func TestArgumentsThatAreSentInPiecesAreLimited(t *testing.T) {
	s := serve(t, "", nil)
	conn, err := client.Connect(s.address, "bi", password, "")
	require.NoError(t, err)
	defer conn.Close()
	prepared, err := conn.Prepare("SELECT ?, ?, ?, ?, ?, ?, ?, ?")
	require.NoError(t, err)
	sent := 0
	for ; err == nil && sent < 8; sent++ {
		const sendLongData = 0x18
		conn.ResetSequence()
		packet := binary.LittleEndian.AppendUint32([]byte{0, 0, 0, 0, sendLongData}, prepared.ID)
		if err = conn.WritePacket(append(append(packet, byte(sent), 0), make([]byte, 3<<20)...)); err == nil {
			_, err = conn.Execute("SELECT 1")
		}
	}
	require.Error(t, err)
	require.Equal(t, 6, sent)
}
