// Package testserver starts real servers for tests: on 127.0.0.1, a free port
// and a temporary folder. A test is skipped if its server is not installed,
// and fails in that case if SHARDGENE_REQUIRE_SERVERS is set. With -short all such tests are skipped.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const startTimeout = 2 * time.Minute

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no server")
	}
}

func missing(t testing.TB, how string) {
	t.Helper()
	if os.Getenv("SHARDGENE_REQUIRE_SERVERS") != "" {
		t.Fatal(how)
	}
	t.Skip(how)
}

// Process is a server that can be killed and started again on its data and port.
type Process struct {
	// Addr is host:port.
	Addr string

	dir   string
	port  int
	argv  []string
	env   []string
	ready func(context.Context) error
	cmd   *exec.Cmd
	ended chan struct{}
	// placeholder is a connection on the port. The server can still listen there, but the system gives the port to
	// nobody else, such as another test's server while this one is down.
	placeholder [2]net.Conn
}

func newProcess() (*Process, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	addr, _ := listener.Addr().(*net.TCPAddr)
	client, err := net.Dial("tcp", addr.String())
	if err != nil {
		return nil, err
	}
	accepted, err := listener.Accept()
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	// Not t.TempDir: a socket's path must be short.
	dir, err := os.MkdirTemp("", "shardgene-")
	return &Process{Addr: addr.String(), port: addr.Port, dir: dir, placeholder: [2]net.Conn{client, accepted}}, err
}

// Start runs the server and waits until it answers.
func (p *Process) Start() error {
	logPath := filepath.Join(p.dir, "log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := Command(p.argv[0], p.argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), p.env...)
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	p.cmd, p.ended = cmd, ended
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	for deadline := time.After(startTimeout); ; {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		err = p.ready(ctx)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-ended:
		case <-deadline:
		}
		p.Kill()
		output, readErr := os.ReadFile(logPath)
		return fmt.Errorf("%s did not start: %w\n%s", p.argv[0], errors.Join(err, readErr), output)
	}
}

// Kill ends the server at once, as a crash would.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.ended
		p.cmd = nil
	}
}

func (p *Process) remove() {
	p.Kill()
	_, _ = p.placeholder[0].Close(), p.placeholder[1].Close()
	_ = os.RemoveAll(p.dir)
}

// Command is exec.Command for a child that should not outlive the test binary.
func Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	dieWithParent(cmd)
	return cmd
}

// NeedCurl skips a test whose client is not installed, as for a server.
func NeedCurl(t testing.TB) {
	t.Helper()
	find(t, "curl", "install it, as with apt-get install curl")
}

// NeedClients does the same for MySQL's client programs.
func NeedClients(t testing.TB) {
	t.Helper()
	for _, program := range []string{"mysql", "mysqldump", "mysqlbinlog"} {
		find(t, program, "get it with: micromamba create -y -p DIR -c conda-forge mysql-client=8.4, and add DIR/bin to PATH")
	}
}

// NeedJDBC does the same for MariaDB's JDBC driver, and returns its jar.
func NeedJDBC(t testing.TB) string {
	t.Helper()
	const jar = "/usr/share/java/mariadb-java-client.jar"
	find(t, "javac", "install it, as with apt-get install default-jdk-headless")
	if _, err := os.Stat(jar); err != nil {
		missing(t, "no "+jar+"; install it with apt-get install libmariadb-java")
	}
	return jar
}

// NeedPyMySQL does the same for PyMySQL, and returns the Python that has it.
func NeedPyMySQL(t testing.TB) string {
	t.Helper()
	const python = "/usr/bin/python3"
	if skipIfShort(t); Command(python, "-c", "import pymysql").Run() != nil {
		missing(t, python+" has no PyMySQL; install it with apt-get install python3-pymysql")
	}
	return python
}
