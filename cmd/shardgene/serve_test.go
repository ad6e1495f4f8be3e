package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
)

// asCommand makes the test binary the command itself.
const asCommand = "SHARDGENE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func startServer(t *testing.T, address string) (_ *exec.Cmd, url string) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := testserver.Command(self, "serve", "--listen", address)
	cmd.Env = append(os.Environ(), asCommand+"=1", tokenVariable+"=s3cret\n")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd, strings.TrimSpace(strings.TrimPrefix(line, "Serving on "))
}

// tally holds what the clients have got: numbers of gene 5 and 0, and a counter's ids.
type tally struct {
	mu      sync.Mutex
	seen    map[string]bool
	answers [2]atomic.Int64
}

var wholeAnswer = regexp.MustCompile(`(?m)^(?:{"numbers":\["([\d",]+)"\],"gene":5}\n|([\d,]+)) 200 0$`)

// curl makes 60 requests. Each answer is followed by its status, and by curl's own.
func (y *tally) curl(t *testing.T, server int, url string) {
	args := []string{"--silent", "--noproxy", "*", "--header", "Authorization: Bearer s3cret", "--write-out", " %{http_code} %{exitcode}\n"}
	for range 15 {
		args = append(args, url+"/v1/numbers?user=37&count=200", url+"/api/snowflake/get/a",
			url+"/api/segment/get/urls", url+"/tinyid/id/nextIdSimple?bizType=urls&batchSize=200")
	}
	output, _ := exec.Command("curl", args...).Output() // it fails while a server is dead
	y.mu.Lock()
	defer y.mu.Unlock()
	for _, answer := range wholeAnswer.FindAllStringSubmatch(string(output), -1) {
		for number := range strings.SplitSeq(strings.ReplaceAll(answer[1]+answer[2], `"`, ""), ",") {
			if y.seen[number] {
				t.Errorf("%s was issued twice", number)
				return
			}
			y.seen[number] = true
		}
		y.answers[server].Add(1)
	}
}

func (y *tally) awaitAnswers(t *testing.T, server int) {
	t.Helper()
	wanted := y.answers[server].Load() + 300
	require.Eventually(t, func() bool { return y.answers[server].Load() >= wanted }, time.Minute, time.Millisecond)
}

func TestTwoServersOfWhichOneIsKilledIssueNoNumberTwice(t *testing.T) {
	testserver.NeedCurl(t)
	mysql := testserver.StartMySQL(t)
	inEmptyFolder(t)
	require.NoError(t, os.WriteFile(defaultConfig,
		fmt.Appendf(nil, "driver: mysql\nhome: &all %q\nstores: {sql: *all}\nshards: [{name: db0, dsn: *all}]", mysql.NewDatabase(t)), 0o600))
	shardgene(t, 0, "", "migrate")
	shardgene(t, 0, "", "segment skip --create urls 1")

	y := &tally{seen: map[string]bool{}}
	var servers [2]*exec.Cmd
	var urls [2]string
	var stop atomic.Bool
	var clients sync.WaitGroup
	defer func() { stop.Store(true); clients.Wait() }()
	for i := range servers {
		servers[i], urls[i] = startServer(t, "127.0.0.1:0")
		for range 2 {
			clients.Go(func() {
				for !stop.Load() {
					y.curl(t, i, urls[i])
				}
			})
		}
	}
	const kills = 3
	for range kills {
		y.awaitAnswers(t, 0)
		require.NoError(t, servers[0].Process.Kill())
		require.Error(t, servers[0].Wait())
		servers[0], _ = startServer(t, strings.TrimPrefix(urls[0], "http://"))
	}
	y.awaitAnswers(t, 0)
	y.awaitAnswers(t, 1)
	for _, server := range servers {
		require.NoError(t, server.Process.Signal(syscall.SIGTERM))
		require.NoError(t, server.Wait())
	}
	stop.Store(true)
	clients.Wait()

	machines := map[int]bool{}
	for number := range y.seen {
		id, err := orderno.Parse(number)
		require.NoError(t, err)
		if parts, _ := (orderno.Layout{}).Decode(id); len(number) == 19 && !parts.Segment {
			machines[parts.Machine] = true
		}
	}
	t.Logf("%d numbers and ids, from %d machine ids", len(y.seen), len(machines))
	require.Len(t, machines, 2+kills)
	var held int
	require.NoError(t, connect(t, -1).Raw("SELECT COUNT(*) FROM shardgene_leases WHERE owner <> ''").Scan(&held).Error)
	require.Equal(t, kills, held, "those that were stopped have freed theirs")
}

func TestServeNeedsATokenBeyondLoopback(t *testing.T) {
	inEmptyFolder(t)
	t.Setenv(tokenVariable, " ")
	for address, cause := range map[string]string{":0": tokenVariable, "0.0.0.0:0": tokenVariable,
		"[::]:0": tokenVariable, "8080": "write it as", "127.0.0.1:0": "shardgene init"} {
		_, stderr := shardgene(t, 1, "", "serve --listen "+address)
		require.Contains(t, stderr, cause)
	}
}
