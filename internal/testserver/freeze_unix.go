//go:build unix

package testserver

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Freeze stops the server where it is, with its connections open, until thaw is called or the test ends.
func (p *Process) Freeze(t testing.TB) (thaw func()) {
	t.Helper()
	process := p.cmd.Process
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	thaw = func() { _ = process.Signal(syscall.SIGCONT) } // it may have been killed since
	t.Cleanup(thaw)
	return thaw
}
