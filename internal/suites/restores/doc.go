// Package restores tests backups, and databases that go back in time, on real servers with MySQL's own programs.
package restores
