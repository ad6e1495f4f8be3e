package costs

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
)

// cost is what went over the sockets during a call. depth counts the round trips that came one after another.
type cost struct{ trips, depth, rows, bytes int }

// meter is a network for the driver that counts requests and their answers.
//
// To find the depth it holds each request back until all sockets are quiet, and then lets all that wait go as one round.
// A goroutine that is late for its round can only make the depth seem greater.
type meter struct {
	network string
	// latency delays each request.
	latency atomic.Int64

	mu sync.Mutex
	cost
	counting, withBackground bool
	quiet                    time.Duration
	lastActive               time.Time
	unanswered               int
	// round is closed to let the waiting requests go. It is nil while none waits.
	round chan struct{}
	sent  []string
}

// background matches the statements of an instance's periodic jobs.
var background = regexp.MustCompile(`shardgene_(history|shards|genes|lookups|machines|claims|lookup_\w+_at)\b|` +
	`^XA RECOVER|^(DO|SELECT) 1$|@@read_only|max_id|information_schema\.(views|routines|triggers)|` +
	`^(SELECT id|DELETE d).* shardgene_decisions|VALUES \('(\$|#[A-Z2-7]{26})'`)

func newMeter() *meter {
	m := &meter{network: "metered" + rand.Text()}
	mysql.RegisterDialContext(m.network, func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		tcp, _ := conn.(*net.TCPConn)
		return &metered{TCPConn: tcp, meter: m}, nil
	})
	return m
}

func (m *meter) dsn(dsn string) string {
	return strings.Replace(dsn, "@tcp(", "@"+m.network+"(", 1) + "&interpolateParams=true"
}

// measure returns the cost of work, and the start of each of its statements.
func (m *meter) measure(quiet time.Duration, withBackground bool, work func() error) (cost, []string, error) {
	m.mu.Lock()
	m.cost, m.sent, m.counting, m.withBackground, m.quiet = cost{}, nil, true, withBackground, quiet
	m.mu.Unlock()
	err := work()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counting = false
	return m.cost, m.sent, err
}

// request counts a command, and waits for its round. It returns false if the command does not count.
func (m *meter) request(packet []byte) bool {
	const header, quit, query, ping, closeStatement = 4, 1, 3, 14, 25
	m.mu.Lock()
	command := packet[header]
	if !m.counting || command == quit || command == ping || command == closeStatement ||
		(command == query && !m.withBackground && background.Match(packet[header+1:min(len(packet), 2000)])) {
		m.mu.Unlock()
		return false
	}
	m.trips, m.bytes, m.lastActive = m.trips+1, m.bytes+len(packet), time.Now()
	m.sent = append(m.sent, string(packet[header+1:min(len(packet), 300)]))
	if m.round == nil {
		m.round = make(chan struct{})
		go m.endRound()
	}
	round := m.round
	m.mu.Unlock()
	<-round
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unanswered++
	return true
}

func (m *meter) endRound() {
	for began := time.Now(); ; time.Sleep(200 * time.Microsecond) {
		m.mu.Lock()
		// An answer may be waiting for a lock that a held request would release.
		if time.Since(m.lastActive) >= m.quiet && (m.unanswered == 0 || time.Since(began) > time.Second) {
			close(m.round)
			m.round, m.depth = nil, m.depth+1
			m.mu.Unlock()
			return
		}
		m.mu.Unlock()
	}
}

// metered is one connection. It follows the packets of an answer far enough to count its rows.
type metered struct {
	*net.TCPConn
	meter            *meter
	counted, waiting bool
	// head gathers a packet's header and first byte, and left counts the rest of its bytes.
	head []byte
	left int
	// packets counts those of the answer so far, and columns those that describe its columns.
	packets, columns int
}

func (c *metered) Write(packet []byte) (int, error) {
	if len(packet) > 4 && packet[3] == 0 { // the first packet of a command
		c.counted = c.meter.request(packet)
		c.waiting, c.packets, c.head, c.left = c.counted, 0, nil, 0
	}
	time.Sleep(time.Duration(c.meter.latency.Load()))
	return c.TCPConn.Write(packet)
}

func (c *metered) Read(into []byte) (int, error) {
	n, err := c.TCPConn.Read(into)
	if !c.counted {
		return n, err
	}
	rows, m := c.rowsIn(into[:n]), c.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.waiting {
		c.waiting, m.unanswered = false, m.unanswered-1
	}
	m.rows, m.bytes, m.lastActive = m.rows+rows, m.bytes+n, time.Now()
	return n, err
}

func (c *metered) rowsIn(data []byte) (rows int) {
	const end, failure = 0xfe, 0xff
	for len(data) > 0 {
		if skipped := min(c.left, len(data)); skipped > 0 {
			data, c.left = data[skipped:], c.left-skipped
			continue
		}
		if c.head, data = append(c.head, data[0]), data[1:]; len(c.head) < 5 {
			continue
		}
		first := c.head[4]
		c.left, c.head = int(binary.LittleEndian.Uint32(c.head)&0xffffff)-1, c.head[:0]
		if c.packets++; c.packets == 1 {
			c.columns = int(first)
		} else if c.packets > 1+c.columns && first != end && first != failure {
			rows++
		}
	}
	return rows
}
