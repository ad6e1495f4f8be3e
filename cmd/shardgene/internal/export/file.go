package export

import (
	"cmp"
	"os"
	"path/filepath"
)

// File is an output that gets its name only once it is complete.
type File struct {
	*os.File
	// path is empty for a pipe or a device, which is written directly.
	path string
}

// Create follows a link, and keeps the mode of a file that it replaces. A new one is private.
func Create(path string) (*File, error) {
	before, err := os.Stat(path)
	if err == nil && !before.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &File{File: file}, err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err == nil && before != nil {
		_ = file.Chmod(before.Mode()) // some file systems have none
	}
	return &File{file, path}, err
}

// Finish closes the file. It gives it its name if err is nil, and otherwise removes it.
func (f *File) Finish(err error) error {
	if err = cmp.Or(err, f.Close()); f.path == "" {
		return err
	}
	if err == nil {
		err = os.Rename(f.Name(), f.path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // the first error says more
	}
	return err
}
