package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartZooKeeper starts a standalone server for one test. ZOOKEEPER_CLASSPATH
// says where it is, if not where Debian puts it.
func StartZooKeeper(t testing.TB) *Process {
	t.Helper()
	skipIfShort(t)
	const debianJar = "/usr/share/java/zookeeper.jar"
	classpath := cmp.Or(os.Getenv("ZOOKEEPER_CLASSPATH"), debianJar)
	java, err := exec.LookPath("java")
	if _, jarErr := os.Stat(debianJar); err != nil || (jarErr != nil && classpath == debianJar) {
		missing(t, "no ZooKeeper; get one with: apt-get install zookeeper, or put java on PATH and set ZOOKEEPER_CLASSPATH")
	}
	p, err := newProcess()
	require.NoError(t, err)
	t.Cleanup(p.remove)

	config := filepath.Join(p.dir, "zoo.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil,
		"dataDir=%s\nclientPort=%d\nclientPortAddress=127.0.0.1\nmaxClientCnxns=0\nadmin.enableServer=false\nforceSync=no\n",
		p.InData(""), p.port),
		0o600))
	p.argv = []string{
		java, "-Xmx128m", "-XX:TieredStopAtLevel=1", "-Dzookeeper.jmx.log4j.disable=true", "-Dzookeeper.preAllocSize=1024",
		"-cp", classpath, "org.apache.zookeeper.server.ZooKeeperServerMain", config,
	}
	p.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		deadline, _ := ctx.Deadline()
		_ = conn.SetDeadline(deadline)
		_, _ = io.WriteString(conn, "srvr")
		if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), "Mode:") {
			return errors.New("it does not serve yet")
		}
		return nil
	}
	require.NoError(t, p.Start())
	return p
}
