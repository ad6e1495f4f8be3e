package route

import (
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// takesFormats reports whether the leg's shard may hold formatted numbers. Its catalog then locks out the
// releases that cannot read them.
func (r *Request) takesFormats(l *Leg) bool {
	if l.Shard.DB.Server() == nil { // a Reporter's shard has no catalog, so use the config
		return len(r.schema.Formats.All) > 0
	}
	o := l.Shard.Ownership()
	return o != nil && o.Has(catalog.Formats)
}

func (r *Request) checkTakesFormats(l *Leg, column *table.Column) error {
	if r.Kind == Empty || r.takesFormats(l) {
		return nil
	}
	return fault.Refuse(fault.ErrNoShardKey, column.Table,
		fmt.Sprintf("the value for %s is not a plain integer or decimal string, and the catalog of shard %q has no formats",
			column.Name, l.Shard.Name),
		"leave it empty for Create to fill in; or declare its format in Table.Formats, with an account that may update the catalog")
}

// checkFormatsSurvive refuses an INSERT ... SELECT that may put a formatted number into an integer column.
func (r *Request) checkFormatsSurvive(l *Leg, c sqlplan.Copied) error {
	if c.To.Role == table.Key || !c.From.Text || c.To.Text || !r.takesFormats(l) {
		return nil
	}
	return fault.Refuse(fault.ErrUnsupported, c.To.Table,
		fmt.Sprintf("%s is an integer, and %s.%s may hold formatted numbers", c.To.Name, c.From.Table, c.From.Name),
		"give the two columns one type")
}
