// Package xa commits a transaction in several MySQL databases, all or nothing, and finishes those whose process has died.
//
// A site is one database. One site of a transaction is its commit point: home if that takes part, and otherwise the
// first. Its part in each other site is a branch, an XA transaction. To prepare a branch is to make it durable, so that anyone
// can commit or roll it back, even after a restart. The decision is a row in the commit point's table shardgene_decisions.
// A commit has four steps:
//
//	insert the decision → prepare each branch → COMMIT the commit point → commit each branch
//
// The third step decides. A transaction with a prepared branch is in doubt until the fourth, or until recovery does that.
// The parts become visible one after another; settle.go, marks.go and pause.go keep readers from noticing.
//
// Four invariants:
//  1. The decision is inserted before any branch is prepared. So for a prepared branch the row is committed, or locked, or gone for good.
//  2. Only that row, as read on the commit point's primary, decides how a branch ends. Nothing is ever guessed.
//  3. A decision is deleted only after a later listing has shown that none of its branches is left.
//  4. A connection goes back to its pool only once it is known to be outside XA.
package xa

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// DDL returns the statements that create a site's tables.
func DDL() []string {
	const options = " ENGINE=InnoDB CHARACTER SET ascii COLLATE ascii_bin"
	return []string{
		"CREATE TABLE IF NOT EXISTS shardgene_database (format INT NOT NULL PRIMARY KEY, token VARCHAR(64) NOT NULL)" + options,
		"CREATE TABLE IF NOT EXISTS shardgene_decisions " +
			"(id VARCHAR(64) NOT NULL PRIMARY KEY, branches TEXT NOT NULL, connection_id BIGINT UNSIGNED NOT NULL)" + options,
	}
}

// ID names a transaction on all servers, as "sg1-TIME-POINT-RANDOM". It has only letters, digits and "-". POINT is the
// id of its commit point, or a joint id.
type ID string

const idPrefix = "sg1-"

var (
	idForm   = regexp.MustCompile(`^` + idPrefix + `([0-9a-f]{11})-([0-9a-f]{16})-[0-9a-f]{24}$`)
	partForm = regexp.MustCompile(`^([0-9a-f]{16})-\d{1,5}$`)
)

// NewID returns a new, unique transaction id.
func NewID(commitPoint string, now time.Time) ID {
	var random [12]byte
	_, _ = rand.Read(random[:]) // it never fails
	return ID(fmt.Sprintf("%s-%s-%x", idsFrom(now), commitPoint, random))
}

// Joint returns the id that stands for "home, or else this site". A transaction that begins on a shard needs it,
// since it may reach home later. It is the XOR of the two ids, so either gives the other. An instance with another home
// finds no site for it, and so decides nothing.
func Joint(home, site string) string {
	a, _ := strconv.ParseUint(home, 16, 64)
	b, _ := strconv.ParseUint(site, 16, 64)
	return fmt.Sprintf("%016x", a^b)
}

// idsFrom returns a prefix that sorts before the ids of that time, and after all earlier ones.
func idsFrom(at time.Time) string { return fmt.Sprintf("%s%011x", idPrefix, max(at.UnixMilli(), 0)) }

// ParseID accepts only what NewID returns.
func ParseID(text string) (ID, bool) { return ID(text), idForm.MatchString(text) }

// Began is when the transaction began its first branch, by its own process's clock.
func (id ID) Began() time.Time {
	milli, _ := strconv.ParseInt(idForm.FindStringSubmatch(string(id))[1], 16, 64)
	return time.UnixMilli(milli)
}

// Point is equal for transactions whose decisions are sought in the same sites.
func (id ID) Point() string { return idForm.FindStringSubmatch(string(id))[2] }

// XID names one branch on its server.
type XID struct {
	Transaction ID
	// part is its site's id, and its place in the transaction.
	part string
}

func (x XID) statement(verb string) string {
	return fmt.Sprintf("XA %s '%s', '%s'", verb, x.Transaction, x.part)
}

func finishing(commit bool) string {
	if commit {
		return "COMMIT"
	}
	return "ROLLBACK"
}
