package backup

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	manifestName    = "manifest.json"
	manifestFormat  = 1
	largestManifest = 16 << 20
)

// Manifest describes a backup. It is the file manifest.json in the backup's folder.
type Manifest struct {
	Format int `json:"format"`
	// Time is the backup's moment, and PausedMilli how long commits waited for it.
	Time        time.Time `json:"time"`
	PausedMilli int64     `json:"paused_ms"`
	// Driver is "mysql" or "sqlite".
	Driver    string     `json:"driver"`
	Databases []Database `json:"databases"`
	// ReplayFrom has the positions from which [Replay] goes on. If it is empty for dumps, NoReplay says why.
	ReplayFrom []Position `json:"replay_from,omitempty"`
	NoReplay   string     `json:"no_replay,omitempty"`
	// Checksum covers the other fields.
	Checksum string `json:"checksum"`
}

// Database is one database of a backup.
type Database struct {
	// Names has what the config calls it: "home", the names of its shards, and "store 0" and so on.
	Names []string `json:"names"`
	// Beat is the last one in its history.
	Beat int64 `json:"beat,omitempty"`
	// File is empty if the copy is a snapshot of the operator's.
	File   string `json:"file,omitempty"`
	Bytes  int64  `json:"bytes,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Contents
}

func (m Manifest) checksum() string {
	m.Checksum = ""
	text, _ := json.Marshal(m) // nothing in it can fail
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// folder is a backup that is being written. Only its owner may read it.
type folder struct {
	path    string
	created []string
}

func createFolder(path string) (*folder, error) {
	entries, err := os.ReadDir(path)
	if len(entries) > 0 {
		return nil, refuse("the folder %s is not empty; name a new one", path)
	}
	f := &folder{path: path}
	if errors.Is(err, fs.ErrNotExist) {
		f.created, err = []string{path}, os.MkdirAll(path, 0o700)
	}
	if err == nil {
		err = os.Chmod(path, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("backup: %w; name a folder that this user may write", err)
	}
	return f, nil
}

func (f *folder) create(name string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(f.path, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		f.created = append(f.created, file.Name())
	}
	return file, err
}

// removeFrom deletes what was created after the first n things.
func (f *folder) removeFrom(n int) {
	for len(f.created) > n {
		_ = os.Remove(f.created[len(f.created)-1]) // without a manifest, what stays cannot pass for a backup
		f.created = f.created[:len(f.created)-1]
	}
}

// finish writes the manifest, once the other files are on the disk.
func (f *folder) finish(m *Manifest) error {
	m.Format = manifestFormat
	m.Checksum = m.checksum()
	text, _ := json.MarshalIndent(m, "", "  ")
	file, err := f.create(manifestName)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	return cmp.Or(err, file.Sync(), file.Close(), syncPath(f.path))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(file.Sync(), file.Close())
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s; copy the backup again, or use another", ErrDamaged, fmt.Sprintf(format, args...))
}

func readManifest(dir string) (m Manifest, err error) {
	path := filepath.Join(dir, manifestName)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, damaged("%s is missing, so that is no backup, or one that did not finish", path)
	} else if err != nil {
		return m, fmt.Errorf("backup: %w; name the backup's folder", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), largestManifest))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	switch {
	case m.Format > manifestFormat:
		return m, refuse("%s has format %d and this release reads up to %d; upgrade shardgene", path, m.Format, manifestFormat)
	case err != nil:
		return m, damaged("%s cannot be read: %v", path, err)
	case m.Checksum != m.checksum():
		return m, damaged("%s was changed after it was written", path)
	}
	return m, nil
}

// digest returns a file's size and SHA-256, and passes its bytes to progress.
func digest(path string, progress io.Writer) (size int64, sum string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer file.Close()
	hash := sha256.New()
	size, err = io.Copy(io.MultiWriter(hash, progress), file)
	return size, fmt.Sprintf("%x", hash.Sum(nil)), err
}

func (d Database) verify(dir string, progress io.Writer) error {
	if d.File != filepath.Base(d.File) {
		return damaged("its manifest names the file %q, which is not in the folder", d.File)
	}
	switch size, sum, err := digest(filepath.Join(dir, d.File), progress); {
	case errors.Is(err, fs.ErrNotExist):
		return damaged("%s is missing", d.File)
	case err != nil:
		return err
	case size != d.Bytes:
		return damaged("%s has %d bytes, and had %d", d.File, size, d.Bytes)
	case sum != d.SHA256:
		return damaged("%s does not have its checksum", d.File)
	}
	return nil
}
