package gateway

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/server"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/shardgene/shardgene/shard/config"
)

// After mostFailures wrong passwords within lockout, an address cannot log in as that user until the lockout has passed.
const (
	mostFailures  = 10
	lockout       = time.Minute
	addressesKept = 100_000
)

// logins has the users, and the recent failures.
type logins struct {
	passwords map[string]string
	now       func() time.Time
	failed    atomic.Int64

	mu       sync.Mutex
	failures *lru.Cache[origin, failures]
}

type origin struct{ host, user string }

type failures struct {
	count int
	since time.Time
}

func newLogins(users map[string]config.Secret) (*logins, error) {
	l := &logins{passwords: map[string]string{}, now: time.Now}
	l.failures, _ = lru.New[origin, failures](addressesKept) // it fails only for a size of 0
	if len(users) == 0 {
		return nil, fmt.Errorf(`%w: the gateway has no users; add gateway: {users: {bi: "${BI_PASSWORD}"}}`, config.ErrInvalidConfig)
	}
	for name, secret := range users {
		password, err := secret.Reveal()
		// A file that a password comes from often ends in a line break.
		if l.passwords[name] = strings.TrimRight(password, "\r\n"); err == nil && l.passwords[name] == "" {
			err = fmt.Errorf("%w: it is empty; give one", config.ErrInvalidConfig)
		}
		if err != nil {
			return nil, fmt.Errorf("the password of the gateway's user %q: %w", name, err)
		}
	}
	return l, nil
}

// note counts a failure if failed is true. It reports whether the origin is locked out.
func (l *logins) note(conn *server.Conn, failed bool) (locked bool) {
	from := origin{user: conn.GetUser()}
	if from.host, _, _ = net.SplitHostPort(conn.RemoteAddr().String()); l.passwords[from.user] == "" {
		from.user = "" // so that made-up names cannot crowd the others out
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	recent, _ := l.failures.Get(from)
	if l.now().Sub(recent.since) >= lockout {
		recent = failures{since: l.now()}
	}
	if failed {
		recent.count++
		l.failures.Add(from, recent)
	}
	return recent.count >= mostFailures
}

// GetCredential implements server.AuthenticationHandler, as do the methods below. An unknown user gets a password that nobody knows,
// so that the answers do not tell which users exist.
func (c *client) GetCredential(user string) (server.Credential, bool, error) {
	password := c.logins.passwords[user]
	if password == "" {
		password = rand.Text()
	}
	return server.Credential{Passwords: []string{password}, AuthPluginName: mysql.AUTH_NATIVE_PASSWORD}, true, nil
}

func (c *client) OnAuthFailure(conn *server.Conn, _ error) {
	if conn.GetUser() != "" { // a probe of the port is no attempt
		c.logins.note(conn, true)
		c.noteFailedLogin(conn, "wrong user or password")
	}
}

func (c *client) OnAuthSuccess(conn *server.Conn) error {
	if c.logins.note(conn, false) {
		c.noteFailedLogin(conn, "too many wrong passwords")
		// The same as for a wrong password, or guessing could go on.
		return mysql.NewDefaultError(mysql.ER_ACCESS_DENIED_ERROR, conn.GetUser(), conn.RemoteAddr().String(), mysql.MySQLErrName[mysql.ER_YES])
	}
	if _, encrypted := conn.Conn.Conn.(*tls.Conn); c.needsTLS && !encrypted {
		c.noteFailedLogin(conn, "no TLS")
		return mysql.NewError(errInsecureTransport, "this gateway needs TLS; connect with --ssl-mode=VERIFY_IDENTITY or the like")
	}
	if err := c.reset(conn); err != nil {
		return forClient(err)
	}
	return c.UseDB(c.firstDatabase)
}

func (c *client) noteFailedLogin(conn *server.Conn, why string) {
	user := conn.GetUser()
	if c.logins.failed.Add(1); c.logins.passwords[user] == "" {
		user = "(unknown)" // it may be a password in the wrong field
	}
	c.logger.Warn("gateway: a login has failed", "from", conn.RemoteAddr().String(), "user", user, "reason", why)
}
