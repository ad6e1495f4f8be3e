package main

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
)

var exported = flag.Int("rows", 100_000, "the number of rows that the console and the gateway export")

// These tests run the real program, for its memory, its signals and its terminal.
func TestTheProgram(t *testing.T) {
	t.Parallel()
	server, program := testserver.StartMySQL(t), filepath.Join(t.TempDir(), "shardgene")
	built, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", built)
	s := testshop.Open(t, server, `gateway: {users: {bi: "${BI_PASSWORD}"}}`).Stock(t)
	command := func(args ...string) *exec.Cmd {
		cmd := testserver.Command(program, append(args, "--config", s.Path)...)
		cmd.Env = []string{"BI_PASSWORD=secret", "HOME=" + filepath.Dir(program), "TERM=xterm", "TMPDIR=" + os.TempDir()}
		return cmd
	}
	t.Run("at a prompt", func(t *testing.T) { atAPrompt(t, server, command) })

	for i := range 4 {
		server.Exec(t, fmt.Sprintf("INSERT /*+ SET_VAR(cte_max_recursion_depth = 1G) */ INTO %s.orders_%d "+
			"(order_no, user_id, price, note, created_at) "+
			"WITH RECURSIVE n (i) AS (SELECT %[2]d + 4 UNION ALL SELECT i + 4 FROM n WHERE i < %d) "+
			"SELECT i << 22 | i %% 16 << 12, i, i / 7, MD5(i), NOW() FROM n", testshop.NameOf(s.ShardDSNs[i%2]), i, *exported))
	}
	const all = "SELECT * FROM orders WHERE ref IS NULL ORDER BY order_no"
	for _, format := range []string{"table", "csv", "json", "xlsx"} {
		t.Run("exports "+format, func(t *testing.T) {
			cmd, summary := command("sql", "--format", format, "-e", "SELECT 1; "+all), new(strings.Builder)
			input, err := cmd.StdoutPipe()
			require.NoError(t, err)
			cmd.Stderr = summary
			require.NoError(t, cmd.Start())
			peak := 0
			for _, err := io.CopyN(io.Discard, input, 1<<16); err == nil; _, err = io.CopyN(io.Discard, input, 1<<16) {
				peak = max(peak, peakMemory(cmd))
			}
			require.NoError(t, cmd.Wait(), summary)
			require.Contains(t, summary.String(), fmt.Sprint("\n", *exported, " rows"))
			requireSmall(t, peak)
		})
	}
	t.Run("the gateway exports, has metrics and stops", func(t *testing.T) {
		cmd := command("gateway", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--json")
		output, err := cmd.StdoutPipe()
		require.NoError(t, errors.Join(err, cmd.Start()))
		defer cmd.Process.Kill() //nolint:errcheck // it has usually ended
		var serving struct{ Address, Metrics string }
		require.NoError(t, json.NewDecoder(output).Decode(&serving))
		db, err := sql.Open("mysql", "bi:secret@tcp("+serving.Address+")/")
		require.NoError(t, err)
		defer db.Close()
		require.Len(t, testshop.Rows(t, db, all), *exported)
		requireSmall(t, peakMemory(cmd))
		answer, err := http.Get(serving.Metrics) //nolint:noctx // the test's own timeout will do
		require.NoError(t, err)
		defer answer.Body.Close()
		metrics, _ := io.ReadAll(answer.Body)
		require.Contains(t, string(metrics), "shardgene_gateway_statements_total 1\n")
		require.NoError(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()))
	})
}

// peakMemory returns the most KiB that were resident, or 0 once the process has ended. Its rusage would count the test's own.
func peakMemory(cmd *exec.Cmd) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kib, _ := strconv.Atoi(strings.TrimSpace(strings.Split(rest, "kB")[0]))
	return kib
}

func requireSmall(t *testing.T, kib int) {
	t.Logf("%d rows, at most %.1f MB resident", *exported, float64(kib)*1024/1e6)
	require.Positive(t, kib)
	require.Less(t, kib*1024, 50_000_000)
}

// onTerminal starts a command on a new terminal. await waits for text that comes after what it has last found.
func onTerminal(t *testing.T, cmd *exec.Cmd) (keys io.Writer, await func(pattern string)) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = master.Close() })
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 4000})))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	var mu sync.Mutex
	var screen []byte
	go func() {
		for from := bufio.NewReader(master); ; {
			c, err := from.ReadByte()
			if err != nil {
				return
			}
			mu.Lock()
			screen = append(screen, c)
			mu.Unlock()
		}
	}()
	return master, func(pattern string) {
		t.Helper()
		require.Eventually(t, func() bool {
			mu.Lock()
			defer mu.Unlock()
			found := regexp.MustCompile("(?s)" + pattern).FindIndex(screen)
			if found != nil {
				screen = screen[found[1]:]
			}
			return found != nil
		}, time.Minute, 10*time.Millisecond, pattern)
	}
}

func atAPrompt(t *testing.T, server *testserver.MySQL, command func(...string) *exec.Cmd) {
	const up, left, ctrlC, ctrlD = "\x1b[A", "\x1b[D", "\x03", "\x04"
	slow := "SELECT COUNT(*) AS slow FROM orders"
	for i := range 25 {
		slow += fmt.Sprintf(" JOIN orders o%d ON o%[1]d.user_id = orders.user_id", i)
	}
	runs := func() bool {
		return server.Value(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE '%AS slow%' AND id <> CONNECTION_ID()") != "0"
	}
	cmd := command("sql")
	keys, await := onTerminal(t, cmd)
	await("sql> ")
	fmt.Fprint(keys, slow+";\r")
	require.Eventually(t, runs, time.Minute, 10*time.Millisecond)
	fmt.Fprint(keys, ctrlC)
	await("was stopped.*sql> ")
	require.Eventually(t, func() bool { return !runs() }, time.Minute, 10*time.Millisecond)
	fmt.Fprint(keys, "SELECT SUM(cents)\r")
	await("-> ")
	fmt.Fprint(keys, "FROM ordes;"+left+left+"r\r")
	await(`27600.*1 row.*sql> `)
	fmt.Fprint(keys, ctrlD)
	require.NoError(t, cmd.Wait())

	cmd = command("sql")
	keys, await = onTerminal(t, cmd)
	await("sql> ")
	fmt.Fprint(keys, up+"\r")
	await(`27600.*sql> `)
	fmt.Fprint(keys, "exit\r")
	require.NoError(t, cmd.Wait())
}
