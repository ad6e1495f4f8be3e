package shard

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// Scatter lets statements without a key go to every shard. Reads are merged. A write also needs
// Config.AtomicCommit or [NonAtomicWrites]. Statements with a key are routed as usual.
func Scatter(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Scatter = true
	return h.In(ctx)
}

// NoScatter cancels [Scatter] and Config.AutoScatter, so that a statement without a key is refused. Use it on a hot path.
func NoScatter(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Scatter, h.NoScatter = false, true
	return h.In(ctx)
}

// Stream lets Rows yield any number of rows from several shards, in order and in flat memory, where
// Config.MaxMergeRows would refuse them. Close the rows, and check their Err: a shard may fail after the first.
//
// A shard's rows wait in a temporary file where no connection can be spared for them, as in a transaction.
// A statement that groups, ranks or combines rows keeps its limits.
func Stream(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Stream = true
	return h.In(ctx)
}

// Replica lets plain reads outside a transaction go to Config.Replicas. They may then miss
// what others have committed within Config.MaxReplicaLag. Without a healthy replica, the primary answers.
//
// Once this context, or one derived from it, has written a database, its reads
// of that database go to the primary. So call Replica once for each request, and not once for the program.
func Replica(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Replica = true
	if h.Writes == nil {
		h.Writes = new(replica.Writes)
	}
	return h.In(ctx)
}

// Primary cancels [Replica], for a read that must see every commit. Writes under it still send later reads under
// the Replica context to the primary.
func Primary(ctx context.Context) context.Context { return route.Primary(ctx) }

// Consistent makes a read, or a transaction that begins with it, see all databases at one moment. A read-only
// transaction does that by itself. Commits over several databases pause while the snapshots are taken.
func Consistent(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Consistent = true
	return h.In(ctx)
}

// NonAtomicWrites lets a statement or a transaction write to several
// databases. They commit one after another, so a failure or a crash can leave
// some committed and others not; see [PartialCommitError].
func NonAtomicWrites(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.NonAtomic = true
	return h.In(ctx)
}

// CommitAtHome makes home the commit point of an atomic transaction between shards, which does not use home
// otherwise. A shard that dies during the commit then keeps no rows locked on the others.
func CommitAtHome(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.CommitAtHome = true
	return h.In(ctx)
}

// Patient keeps a transaction from being chosen to end a deadlock between databases. Another one gives way. If
// all are patient, they wait until a server gives up.
func Patient(ctx context.Context) context.Context {
	h := route.HintsOf(ctx)
	h.Patient = true
	return h.In(ctx)
}

// Pin sends statements on sharded tables to the named shard, with or without a
// key, so they see only its rows. Unsharded tables stay at home, and a new row
// must still belong to the shard.
func Pin(ctx context.Context, shard string) context.Context { return pinGenes(ctx, shard, nil) }

func pinGenes(ctx context.Context, shard string, genes []int) context.Context {
	h := route.HintsOf(ctx)
	h.Pinned, h.Shard, h.Genes = true, shard, genes
	return h.In(ctx)
}
