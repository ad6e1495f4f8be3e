package shard

import "context"

// hints travel in the context, the one thing that reaches hooks, preloads and the generics API.
type hints struct {
	scatter, nonAtomic bool
	pinned             bool
	shard              string
	genes              []int // see pin
	// findingOld keeps Config.FindOld from being called by its own statements.
	findingOld bool
}

type hintsKey struct{}

func hintsOf(ctx context.Context) hints {
	h, _ := ctx.Value(hintsKey{}).(hints)
	return h
}

// Scatter lets statements without a key go to every shard. Reads are merged; a
// write also needs [NonAtomicWrites]. Statements with a key are routed as ever.
func Scatter(ctx context.Context) context.Context {
	h := hintsOf(ctx)
	h.scatter = true
	return context.WithValue(ctx, hintsKey{}, h)
}

// NonAtomicWrites lets a statement or a transaction write to several
// databases. They commit one after another, so a failure or a crash can leave
// some committed and others not; see [PartialCommitError].
func NonAtomicWrites(ctx context.Context) context.Context {
	h := hintsOf(ctx)
	h.nonAtomic = true
	return context.WithValue(ctx, hintsKey{}, h)
}

// Pin sends statements on sharded tables to the named shard, with or without a
// key, so they see only its rows. Unsharded tables stay at home, and a new row
// must still belong to the shard.
func Pin(ctx context.Context, shard string) context.Context { return pinGenes(ctx, shard, nil) }

func pinGenes(ctx context.Context, shard string, genes []int) context.Context {
	h := hintsOf(ctx)
	h.pinned, h.shard, h.genes = true, shard, genes
	return context.WithValue(ctx, hintsKey{}, h)
}
