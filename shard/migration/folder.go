package migration

import (
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shardgene/shardgene/shard/config"
)

// ApplyFolder is [Apply] for all scripts in a folder, such as one of goose, golang-migrate, dbmate, Flyway or Prisma.
// If any script has a version, files without one are ignored, as those tools do.
func ApplyFolder(ctx context.Context, file *config.File, opts Options, folder fs.FS) error {
	return Migrator{file: file}.ApplyFolder(ctx, opts, folder)
}

// ApplyFolder is [ApplyFolder] on the cluster.
func (m Migrator) ApplyFolder(ctx context.Context, opts Options, folder fs.FS) error {
	var scripts []Script
	err := fs.WalkDir(folder, ".", func(at string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || at == ".":
			return err
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || !isScript(at):
			return nil
		}
		script, err := ReadScript(folder, at)
		scripts = append(scripts, script)
		return err
	})
	if err != nil {
		return err
	}
	versions := slices.ContainsFunc(scripts, func(s Script) bool { return versionOf(s.Name) != nil })
	if _, err := fs.Stat(folder, "migrations"); scripts == nil || (err == nil && !versions) {
		return refuse("the folder", 0, "it has no .sql file, or has them in its folder migrations", "name the folder that holds the migrations")
	}
	if versions {
		scripts = slices.DeleteFunc(scripts, func(s Script) bool {
			stray := versionOf(s.Name) == nil && !isRepeatable(s.Name) && !isForPrisma(s.Name)
			if stray && opts.Progress != nil {
				opts.Progress(Step{Script: s.Name, State: StateLeftOut})
			}
			return stray
		})
	}
	return m.apply(ctx, opts, scripts, true)
}

// isScript reports whether a path is a migration. In subfolders, only Prisma's and Flyway's names count.
// goose's Go migrations count too, so that they are refused instead of silently skipped.
func isScript(at string) bool {
	name := NameOf(at)
	switch extension := strings.ToLower(path.Ext(name)); {
	case strings.HasPrefix(name, "."):
		return false
	case extension == ".go":
		return at == name && versionOf(name) != nil && !strings.HasSuffix(name, "_test.go")
	default:
		return extension == ".sql" && (at == name || strings.Contains(name, "/") || flyway.MatchString(name))
	}
}

// ReadScript reads a file in UTF-8, or in UTF-16 with a byte-order mark. If the file is too large, it reads
// just enough for Apply to refuse it.
func ReadScript(folder fs.FS, slashPath string) (Script, error) {
	file, err := folder.Open(slashPath)
	if err != nil {
		return Script{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), largestScript+1))
	return Script{Name: NameOf(slashPath), SQL: string(text)}, err
}
