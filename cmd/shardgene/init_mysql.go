package main

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

//go:embed starter_mysql.yaml
var mysqlStarterConfig string

// passwordVariable keeps the password out of the config, and off the command line.
const passwordVariable = "DB_PASSWORD"

var databaseName = regexp.MustCompile(`^[\w-]{1,60}$`)

type initializedMySQL struct {
	Config    string   `json:"config"`
	Databases []string `json:"databases"`
}

// initMySQL creates home and two shards on one server, and their config. If it fails, it removes what it has created.
func (c *cli) initMySQL(ctx context.Context, path, dsn string) error {
	server, err := parseServer(dsn)
	if err != nil {
		return err
	}
	home := cmp.Or(server.DBName, "shop")
	if !databaseName.MatchString(home) {
		return errors.New(`--mysql: the database's name must have at most 60 letters, digits, "_" and "-"`)
	}
	names := []string{home, home + "_0", home + "_1"}
	written := func(database string) string {
		inFile := *server
		if inFile.DBName = database; inFile.Passwd != "" {
			inFile.Passwd = "${" + passwordVariable + "}"
		}
		return inFile.FormatDSN()
	}
	if err := writeNew(path, fmt.Appendf(nil, mysqlStarterConfig, written(names[0]), written(names[1]), written(names[2]))); err != nil {
		return err
	}
	if err := createDatabases(ctx, *server, names); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return emit(c, initializedMySQL{path, names}, func() {
		c.printf("Wrote %s, for the databases %s.\n", escape(path), strings.Join(names, ", "))
		if server.Passwd != os.Getenv(passwordVariable) {
			c.printf("It has no password in it, so set %s.\n", passwordVariable)
		}
		c.printf("Next, give the CREATE TABLE of orders to shardgene migrate.\n")
	})
}

// parseServer parses the DSN of --mysql. Unlike the driver's errors, its errors never quote the DSN.
func parseServer(dsn string) (server *driver.Config, err error) {
	malformed := errors.New("--mysql: write the DSN as user@tcp(host:3306)/shop, and put the password in $" + passwordVariable)
	defer func() {
		if recover() != nil { // the driver panics on a parameter that it no longer supports
			err = malformed
		}
	}()
	server, err = driver.ParseDSN(dsn)
	if err != nil || server.User == "" || (server.Net != "tcp" && server.Net != "unix") || strings.Contains(server.Addr, "@") {
		return nil, malformed
	}
	if server.Passwd == "" || server.Passwd == "${"+passwordVariable+"}" {
		server.Passwd = os.Getenv(passwordVariable)
	}
	return server, nil
}

// createDatabases creates the databases. The first, home, may exist already. An existing shard is an error,
// since it may belong to another cluster.
func createDatabases(ctx context.Context, server driver.Config, names []string) error {
	const databaseExists = 1007
	server.DBName = ""
	connector, err := driver.NewConnector(&server)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	var made []string
	for i, name := range names {
		_, err := db.ExecContext(ctx, "CREATE DATABASE `"+name+"` CHARACTER SET utf8mb4")
		remedy := "check the address, and that the account may create databases"
		switch exists := errors.Is(err, &driver.MySQLError{Number: databaseExists}); {
		case err == nil:
			made = append(made, name)
			continue
		case exists && i == 0:
			continue
		case exists:
			remedy = "init overwrites nothing, so give the DSN another database's name"
		}
		for _, name := range made {
			_, _ = db.ExecContext(ctx, "DROP DATABASE `"+name+"`") // the first error says more
		}
		return fmt.Errorf("creating the database %s: %w; %s", name, err, remedy)
	}
	return nil
}
