package testserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// copyEmptyData fills a server's data folder. Initializing one takes seconds, so that
// is done once for each program and set of options, and the result is kept in the user's cache.
func copyEmptyData(data, program string, options []string) error {
	info, err := os.Stat(program)
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %d %d %q", program, info.Size(), info.ModTime().Unix(), options))
	empty := filepath.Join(cache, "shardgene-tests", fmt.Sprintf("%x", key[:8]))
	if _, err := os.Stat(empty); errors.Is(err, fs.ErrNotExist) {
		if err := initialize(empty, program, options); err != nil {
			return err
		}
	}
	return os.CopyFS(data, os.DirFS(empty))
}

// initialize renames the folder into place, since several test programs may get here at once.
func initialize(empty, program string, options []string) error {
	if err := os.MkdirAll(filepath.Dir(empty), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(empty), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if output, err := Command(program, slices.Concat(options, []string{"--datadir=" + draft, "--initialize-insecure"})...).
		CombinedOutput(); err != nil {
		return fmt.Errorf("initializing %s: %w\n%s", program, err, output)
	}
	// Without this file, each copy makes up a server_uuid of its own.
	if err := os.Remove(filepath.Join(draft, "auto.cnf")); err != nil {
		return err
	}
	if err := os.Rename(draft, empty); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// CopyData copies the server's data folder, as a snapshot of its disk would. putBack kills the server, and starts it on that copy.
func (p *Process) CopyData(t testing.TB) (putBack func()) {
	t.Helper()
	data, saved := filepath.Join(p.dir, "data"), t.TempDir()
	thaw := p.Freeze(t)
	defer thaw()
	require.NoError(t, os.CopyFS(saved, os.DirFS(data)))
	return func() {
		t.Helper()
		p.Kill()
		require.NoError(t, errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(saved)), p.Start()))
	}
}

// InData returns the path of a file in the server's data folder, such as a binary log.
func (p *Process) InData(name string) string { return filepath.Join(p.dir, "data", name) }
