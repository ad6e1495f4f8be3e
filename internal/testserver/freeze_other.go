//go:build !unix

package testserver

import "testing"

// Freeze skips the test, since only a signal can stop a process.
func (*Process) Freeze(t testing.TB) (thaw func()) {
	t.Skip("this system cannot freeze a server")
	return nil
}
