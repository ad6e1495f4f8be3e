package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// The claims are stored in one row of shardgene_tables, under a name that no shard can have. So a DBA need not
// create another table for them.
const (
	wholeCluster = "*"
	claimsRow    = "machines"
	claimsFormat = 1
)

// Claim assigns a range of machine ids to one store. The cluster's generators take those ids from no other store.
type Claim struct {
	// First and Last have the datacenter in the bits above the machine id.
	First int `json:"first"`
	Last  int `json:"last"`
	// Store is the store's random id and the space. Name is the name shown to operators.
	Store string `json:"store"`
	Name  string `json:"name"`
	// WindowMilli is the longest lease of any generator that has used it.
	WindowMilli int64 `json:"window_ms"`
	// Releasing is true if the store may no longer use the ids, and no other may yet.
	Releasing bool `json:"releasing,omitempty"`
}

// Overlaps reports whether the two have an id in common.
func (c Claim) Overlaps(other Claim) bool { return c.First <= other.Last && other.First <= c.Last }

// Claims is a sorted list of claims that do not overlap.
type Claims []Claim

// With returns a copy with the free parts of the claim added. Where the same store already holds ids, the
// longer window wins, and Releasing stays set if either claim has it.
func (all Claims) With(claim Claim) Claims {
	var free Claims
	all, next := slices.Clone(all), claim.First
	addUpTo := func(last int) {
		if part := claim; next <= last {
			part.First, part.Last = next, last
			free = append(free, part)
		}
	}
	for i, held := range all {
		if !held.Overlaps(claim) {
			continue
		}
		addUpTo(held.First - 1)
		next = held.Last + 1
		if held.Store == claim.Store {
			all[i].WindowMilli, all[i].Releasing = max(held.WindowMilli, claim.WindowMilli), held.Releasing || claim.Releasing
		}
	}
	addUpTo(claim.Last)
	return slices.SortedFunc(slices.Values(append(all, free...)), func(a, b Claim) int { return cmp.Compare(a.First, b.First) })
}

// StoredClaims is one database's copy of the claims.
type StoredClaims struct {
	Claims Claims `json:"claims"`
	Format int    `json:"format"`

	text string
}

// Claims reads the claims on machine ids. The list is empty if none was ever made.
func (db DB) Claims(ctx context.Context) (stored StoredClaims, err error) {
	err = db.scan(ctx, &stored.text, "SELECT definition FROM shardgene_tables WHERE shard = '"+wholeCluster+"' AND name = '"+claimsRow+"'")
	if err != nil || stored.text == "" {
		return stored, err
	}
	if err := json.Unmarshal([]byte(stored.text), &stored); err != nil || stored.Format != claimsFormat {
		return stored, &Mismatch{fmt.Sprintf("its record of machine ids does not have format %d", claimsFormat), "upgrade shardgene"}
	}
	return stored, nil
}

// SwapClaims stores the claims, unless they have changed since seen was read.
func (db DB) SwapClaims(ctx context.Context, seen StoredClaims, claims Claims) (swapped bool, err error) {
	text, err := json.Marshal(StoredClaims{Claims: claims, Format: claimsFormat})
	if err == nil && seen.text == "" {
		err = db.AddTable(ctx, wholeCluster, claimsRow, "")
	}
	if err != nil {
		return false, err
	}
	result, err := db.Conn.ExecContext(ctx, "UPDATE shardgene_tables SET definition = ? WHERE shard = ? AND name = ? AND definition = ?",
		string(text), wholeCluster, claimsRow, seen.text)
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}
