package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/go-sql-driver/mysql"
)

// client is a run of one of MySQL's programs on one database's server. It reads its account from a pipe, so the password is in no
// command line, environment or file. It waits for that pipe before it connects, so it can be started ahead of a pause.
type client struct {
	*exec.Cmd
	options string
	pipe    *os.File
	remarks remarks
}

func findProgram(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return refuse("%s is not on PATH; install MySQL's client programs, of the server's version or a later one", name)
	}
	return nil
}

// onDatabase ends the arguments of mysqldump and mysql.
func onDatabase(db *database, arguments ...string) []string {
	return append(arguments, "--default-character-set=utf8mb4", "--max-allowed-packet=1G", "--", db.page.Database)
}

// newClient prepares a run.
func newClient(ctx context.Context, db *database, program string, arguments ...string) (*client, error) {
	cfg, err := mysql.ParseDSN(db.dsn)
	if err != nil {
		return nil, refuse("its DSN cannot be read") // the driver's error may quote it
	}
	c := &client{remarks: remarks{inSnapshot: make(chan struct{})}}
	if c.options, err = optionsOf(cfg); err != nil {
		return nil, err
	}
	c.Cmd = exec.CommandContext(ctx, program, append([]string{"--defaults-file=/dev/fd/3"}, arguments...)...)
	// Even with --defaults-file, a variable such as MYSQL_HOST, or the user's ~/.mylogin.cnf, could lead to another server.
	c.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "MYSQL_") })
	c.Env, c.Stderr = append(c.Env, "MYSQL_TEST_LOGIN_FILE="+os.DevNull), &c.remarks
	return c, nil
}

// optionsOf returns the option file that connects as the driver does.
func optionsOf(cfg *mysql.Config) (string, error) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`)
	text := "[client]\nloose-get-server-public-key\n"
	set := func(name, value string) { text += fmt.Sprintf("%s=\"%s\"\n", name, quote.Replace(value)) }
	set("user", cfg.User)
	set("password", cfg.Passwd)
	if host, port, err := net.SplitHostPort(cfg.Addr); cfg.Net != "unix" && err == nil {
		set("protocol", "tcp")
		set("host", host)
		set("port", port)
	} else {
		set("protocol", "socket")
		set("socket", cfg.Addr)
	}
	if cfg.AllowCleartextPasswords {
		text += "enable-cleartext-plugin\n"
	}
	switch {
	case cfg.TLS == nil || cfg.TLSConfig == "preferred":
	case cfg.TLSConfig == "skip-verify":
		set("ssl-mode", "REQUIRED")
	case cfg.TLSConfig == "true" && systemAuthorities() != "":
		set("ssl-mode", "VERIFY_IDENTITY")
		set("ssl-ca", systemAuthorities())
	default:
		return "", refuse("MySQL's programs need a file of the authorities that sign the server's certificate; " +
			"use tls=true in the DSN, and set SSL_CERT_FILE")
	}
	return text, nil
}

// systemAuthorities returns the file of certificates that Go trusts, or "".
func systemAuthorities() string {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
	} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// start starts the program, which then waits for connect.
func (c *client) start() error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	c.ExtraFiles, c.pipe = []*os.File{theirs}, ours
	if err := c.Start(); err != nil {
		return errors.Join(err, ours.Close())
	}
	return nil
}

func (c *client) connect() {
	_, _ = c.pipe.WriteString(c.options) // if the program has ended already, wait says why
	_ = c.pipe.Close()
}

// wait returns the program's own words if it fails.
func (c *client) wait() error {
	defer c.pipe.Close()
	if err := c.Wait(); err != nil {
		return fmt.Errorf("%s has failed (%w): %.500s", c.Args[0], err, strings.TrimSpace(c.remarks.complaints.String()))
	}
	return nil
}

// feed runs mysql on the statements that write produces. In binary mode, none of them can run a command of the program's, such as a shell.
func feed(ctx context.Context, db *database, comments string, write func(io.Writer) error) error {
	c, err := newClient(ctx, db, "mysql", onDatabase(db, "--binary-mode", comments)...)
	if err != nil {
		return err
	}
	input, err := c.StdinPipe()
	if err == nil {
		err = c.start()
	}
	if err != nil {
		return err
	}
	c.connect()
	err = write(input)
	_ = input.Close() // wait reports what matters
	return cmp.Or(c.wait(), err)
}

// remarks is a program's standard error. With --verbose, mysqldump announces each step there before it takes it.
type remarks struct {
	// inSnapshot is closed at the step after the start of the transaction.
	inSnapshot chan struct{}
	complaints strings.Builder

	line     []byte
	starting bool
	once     sync.Once
}

func (r *remarks) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		if r.line = append(r.line, part...); !bytes.HasSuffix(part, []byte("\n")) {
			break
		}
		switch {
		case !bytes.HasPrefix(r.line, []byte("-- ")):
			r.complaints.Write(r.line)
		case r.starting:
			r.once.Do(func() { close(r.inSnapshot) })
		default:
			r.starting = bytes.HasPrefix(r.line, []byte("-- Starting transaction"))
		}
		r.line = r.line[:0]
	}
	return len(data), nil
}
