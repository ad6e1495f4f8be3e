package gateway

import (
	"errors"
	"net"
	"os"
	"time"
)

// socket is a client's connection, with limits on its writes and on what it sends between two statements.
type socket struct {
	net.Conn
	stall time.Duration
	// room is how much more it may send. A prepared statement's arguments can come in any number of packets.
	room int
	// unanswered counts what it has sent since it last got an answer.
	unanswered int
	// early was read during a statement.
	early []byte
}

var errTooMuch = errors.New("the client has sent too much for one statement")

func (s *socket) Read(into []byte) (n int, err error) {
	if len(s.early) > 0 {
		n = copy(into, s.early)
		s.early, s.unanswered = s.early[n:], s.unanswered+n
		return n, nil
	}
	if s.room <= 0 {
		return 0, errTooMuch
	}
	n, err = s.Conn.Read(into)
	s.room, s.unanswered = s.room-n, s.unanswered+n
	return n, err
}

func (s *socket) Write(data []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(s.stall)) // on a closed socket the write fails too
	s.unanswered = 0
	return s.Conn.Write(data)
}

// watch calls gone if the client hangs up before stop is called.
func (s *socket) watch(gone func()) (stop func()) {
	ended := make(chan struct{})
	_ = s.SetReadDeadline(time.Time{})
	go func() {
		defer close(ended)
		// With TLS, or with a command to quit, a client that leaves sends something first.
		for next := make([]byte, 512); len(s.early) < 64<<10; {
			n, err := s.Conn.Read(next)
			if s.early = append(s.early, next[:n]...); err != nil {
				if !errors.Is(err, os.ErrDeadlineExceeded) {
					gone()
				}
				return
			}
		}
	}()
	return func() {
		_ = s.SetReadDeadline(time.Unix(1, 0))
		<-ended
	}
}
