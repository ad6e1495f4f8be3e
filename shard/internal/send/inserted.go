package send

import "github.com/shardgene/shardgene/orderno"

// Inserted is what one statement and its steps have inserted into a sharded table.
type Inserted struct {
	// TakesBatches is set by a caller who will not take the ids of several rows to be consecutive.
	TakesBatches bool

	// IDs has each row's number. IsKey is true if those are an integer primary key, and Issued if the engine has filled in such a key.
	IDs           []orderno.ID
	IsKey, Issued bool
	// MayMeet is true if a row may have met a stored one, and so is not stored under its number.
	MayMeet bool
	// Skips is true if such a row is left out. ReportsMet is true if the server reports the stored row's id.
	Skips, ReportsMet bool
	// Reported is the last insert id that a server has given.
	Reported int64
}
