package backup

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// ReplayOptions say what [Replay] applies.
type ReplayOptions struct {
	// Logs are copies of the binary logs of the database's former server, under their own names. Those that are not needed
	// are passed over.
	Logs []string
	// To is where to stop. If it is nil, that is the end of the logs.
	To *Point
	// From is for a backup of snapshots: the File and Offset at which the snapshot's own binary log ends.
	From *Position
	// Progress, if set, is called as bytes are applied.
	Progress func(Progress)
}

// Replay brings a database that was just restored from the backup in dir up to a later time. name is one of its shards,
// "home", or a store such as "store 0". It uses MySQL's mysqlbinlog and mysql. After a failure, restore the database again.
func Replay(ctx context.Context, file *config.File, dir, name string, opts ReplayOptions) error {
	m, err := readManifest(dir)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(m.Databases, func(d Database) bool { return slices.Contains(d.Names, name) })
	if at < 0 || m.Driver != "mysql" {
		return refuse("the backup has no MySQL database %.80q; see the names in its %s", name, manifestName)
	}
	stored := m.Databases[at]
	arguments, size, to, err := opts.arguments(m, stored)
	if err = cmp.Or(err, findProgram("mysqlbinlog"), findProgram("mysql")); err != nil {
		return err
	}
	c, err := open(ctx, file, []string{name})
	if err != nil {
		return err
	}
	defer c.close()
	at = slices.IndexFunc(c.databases, func(db *database) bool { return slices.Contains(db.names, name) })
	switch {
	case at < 0 || c.databases[at].page.Database != stored.Schema:
		return refuse("the log is of the database %q, and the config does not have that as %q; restore it under that name", stored.Schema, name)
	case c.databases[at].page.Loading || c.databases[at].page.Beat.At != stored.Beat:
		return refuse("%q is not as this backup has it, so the log would not fit; restore it first, and start no instance meanwhile", name)
	}
	db := c.databases[at]
	if err := checkStatements(ctx, db, arguments); err != nil {
		return db.wrap(err)
	}
	if err := execAll(ctx, db.pool, markLoading); err != nil {
		return db.wrap(err)
	}
	err = applyLog(ctx, db, arguments, &meter{ctx: ctx, report: opts.Progress, Progress: Progress{Total: size}})
	if err == nil && to != nil {
		err = checkReached(ctx, db, to)
	}
	if err == nil {
		// The replay has put older values over any that a store there has issued since the restore.
		if err = execAll(ctx, db.pool, fmt.Sprintf(makeStoreSkip, "")); dialect.NoSuchTable(err) {
			err = nil
		}
	}
	if err = cmp.Or(interrupted(ctx), err); err != nil {
		return fmt.Errorf("%w; remove the cause, restore the database again, and replay once more", db.wrap(err))
	}
	return db.wrap(execAll(ctx, db.pool, "DROP TABLE "+history.LoadingName))
}

// checkReached catches the logs of another server, which have nothing of this database.
func checkReached(ctx context.Context, db *database, to *Position) error {
	beat, err := db.beat(ctx)
	if err == nil && beat != to.Beat {
		return errors.New("these logs do not lead to that point; use those of the database's own server, without a restore in between")
	}
	return err
}

// arguments returns those of mysqlbinlog, and roughly how many bytes it will print. to is nil for the end of the logs.
func (o ReplayOptions) arguments(m Manifest, stored Database) (arguments []string, size int64, to *Position, err error) {
	positionIn := func(all []Position) *Position {
		if i := slices.IndexFunc(all, func(p Position) bool { return slices.Contains(stored.Names, p.Database) }); i >= 0 {
			return &all[i]
		}
		return nil
	}
	// The server has had these transactions' ids already, if it is the same one.
	from, arguments := o.From, []string{"--skip-gtids", "--verify-binlog-checksum"}
	switch {
	case (stored.File == "") != (from != nil):
		return nil, 0, nil, refuse("--from goes with a backup of snapshots, which needs it: it says where the snapshot's own log ends")
	case from == nil && positionIn(m.ReplayFrom) == nil:
		return nil, 0, nil, refuse("this backup cannot be replayed onto, since %s", m.NoReplay)
	case from == nil:
		from, arguments = positionIn(m.ReplayFrom), append(arguments, "--idempotent") // for the overlap
	}
	if o.To != nil {
		if to = positionIn(o.To.Positions); to == nil || to.Schema != stored.Schema || o.To.Time.Before(m.Time) {
			return nil, 0, nil, refuse("the point is from before the backup, or not of its databases; choose a later one")
		}
	}
	logs, err := chooseLogs(o.Logs, from, to)
	if err != nil {
		return nil, 0, nil, err
	}
	end := logs[len(logs)-1].size
	if to != nil {
		end = to.Offset
	}
	arguments = append(arguments, fmt.Sprint("--start-position=", from.Offset), fmt.Sprint("--stop-position=", end), "--")
	for _, log := range logs {
		arguments, size = append(arguments, log.path), size+log.size
	}
	return arguments, 2 * (size - from.Offset), to, nil
}

// logFile is one file of a binary log.
type logFile struct {
	path     string
	size     int64
	serverID uint32
	// inUse is true if its server was still writing it.
	inUse bool
}

func readLogFile(path string) (log logFile, err error) {
	file, err := os.Open(path)
	if err != nil {
		return log, fmt.Errorf("backup: %w", err)
	}
	defer file.Close()
	var start struct {
		Magic          [4]byte
		Time           uint32
		Kind           uint8
		ServerID, _, _ uint32
		Flags          uint16
	}
	if err := binary.Read(file, binary.LittleEndian, &start); err != nil || string(start.Magic[:]) != "\xfebin" {
		return log, refuse("%s is no binary log, or is encrypted; copy it with mysqlbinlog --read-from-remote-server --raw", path)
	}
	size, err := file.Seek(0, io.SeekEnd)
	return logFile{path, size, start.ServerID, start.Flags&1 != 0}, err
}

// chooseLogs returns the files from one position to the other, or to the last file if to is nil.
func chooseLogs(paths []string, from, to *Position) (logs []logFile, err error) {
	for next := from.File; len(logs) == 0 || to == nil || filepath.Base(logs[len(logs)-1].path) != to.File; next = followingLog(next) {
		named := slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return filepath.Base(path) != next })
		isLater := func(path string) bool { return filepath.Base(path) > next && filepath.Ext(path) != ".index" }
		if len(named) == 0 && to == nil && len(logs) > 0 && !slices.ContainsFunc(paths, isLater) {
			break
		} else if len(named) != 1 {
			return nil, refuse("the log %q is needed, and is among those given %d times; name it once", next, len(named))
		}
		log, err := readLogFile(named[0])
		switch {
		case err != nil:
			return nil, err
		case from.ServerID != 0 && log.serverID != from.ServerID:
			return nil, refuse("%s is of the server with the id %d, and the backup of %d; use that one's logs",
				log.path, log.serverID, from.ServerID)
		case len(logs) > 0 && logs[len(logs)-1].inUse:
			return nil, refuse("%s was copied while its server still wrote it; copy it again", logs[len(logs)-1].path)
		case (next == from.File && log.size < from.Offset) || (to != nil && next == to.File && log.size < to.Offset):
			return nil, refuse("the log %q ends before the position that is needed; copy it again, from that database's server", next)
		}
		logs = append(logs, log)
	}
	return logs, nil
}

// followingLog returns the name of the next file of a binary log.
func followingLog(name string) string {
	digits := strings.TrimPrefix(filepath.Ext(name), ".")
	n, _ := strconv.Atoi(digits) // another name is simply not found
	return fmt.Sprintf("%s%0*d", strings.TrimSuffix(name, digits), len(digits), n+1)
}
