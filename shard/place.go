package shard

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
)

// Place is one shard, for direct use.
type Place struct {
	// Shard is the shard's name.
	Shard string
	// Tables maps each sharded table to its name in the shard's database.
	Tables map[string]string
	// DB sends every statement to the shard's database, with or without a key.
	// Models find their suffixed tables, and rows are still kept from the wrong
	// shard, except by SQL that the plugin does not understand, such as DDL.
	DB *gorm.DB
}

// ByNumber returns the shard that holds the row with this number.
func (c *Cluster) ByNumber(ctx context.Context, id orderno.ID) (Place, error) {
	parts, err := c.cfg.Layout.Decode(id)
	if err == nil && id < c.cfg.OldBelow {
		err = refuse(ErrNoShardKey, "", "the number "+id.String()+" is below OldBelow, so it carries no gene", "use ByKey, or query by the number")
	}
	return c.placeOf(ctx, parts.Gene, err)
}

// ByKey returns the shard that holds an owner's rows.
func (c *Cluster) ByKey(ctx context.Context, key int64) (Place, error) {
	gene, err := c.cfg.Layout.KeyGene(key)
	return c.placeOf(ctx, gene, err)
}

// ByStringKey is ByKey for a key given as text; see [orderno.Layout.StringKeyGene].
func (c *Cluster) ByStringKey(ctx context.Context, key string) (Place, error) {
	gene, err := c.cfg.Layout.StringKeyGene(key)
	return c.placeOf(ctx, gene, err)
}

func (c *Cluster) placeOf(ctx context.Context, gene int, err error) (Place, error) {
	if err == nil {
		err = c.usable()
	}
	if err != nil {
		return Place{}, err
	}
	s, err := (&conn{cluster: c}).owner(ctx, gene)
	if err != nil {
		return Place{}, err
	}
	return c.place(ctx, s), nil
}

func (c *Cluster) place(ctx context.Context, s *slot) Place {
	place := Place{Shard: s.name, Tables: map[string]string{}, DB: c.root.Session(&gorm.Session{NewDB: true, Context: ctx})}
	for _, t := range c.tables {
		place.Tables[t.Name] = t.Name + s.suffix
	}
	pool := &rootPool{conn{cluster: c, direct: s, prepared: c.root.PrepareStmt}}
	place.DB.ConnPool, place.DB.Statement.ConnPool = pool, pool
	return place
}

// Each calls f for each shard that owns genes, one after another. The context
// that f gets is pinned to the shard, as by [Pin]. A shard that is down or
// whose f fails does not stop the others; the error names each of them.
func (c *Cluster) Each(ctx context.Context, f func(context.Context, Place) error) error {
	if err := c.usable(); err != nil {
		return err
	}
	owners, errs := c.owners(ctx)
	for _, s := range owners {
		if err := ctx.Err(); err != nil {
			return errors.Join(append(errs, err)...)
		}
		pinned := Pin(ctx, s.name)
		errs = append(errs, onShard(s.name, f(pinned, c.place(pinned, s))))
	}
	return errors.Join(errs...)
}

// owners returns the shards that own genes, and one error for each owner that cannot be used.
func (c *Cluster) owners(ctx context.Context) (owners []*slot, errs []error) {
	via := &conn{cluster: c}
	found, failed := map[*slot]bool{}, map[string]bool{}
	for gene := range c.lastOwner {
		presumed := c.presumedOwner(gene)
		if failed[presumed] {
			continue
		}
		s, err := via.owner(ctx, gene)
		if err != nil {
			failed[presumed], errs = true, append(errs, err)
		}
		found[s] = true
	}
	return slices.DeleteFunc(slices.Clone(c.slots), func(s *slot) bool { return !found[s] }), errs
}
