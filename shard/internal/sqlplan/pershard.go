package sqlplan

import "slices"

// namesShardID tells that the statement chooses or joins rows by an id that repeats on other shards. It goes by names alone.
func (p *parser) namesShardID() bool {
	aliases := map[string][]string{} // of the tables that have such a column, by its name
	for _, b := range p.blocks {
		for _, ref := range b.refs {
			for name, column := range ref.columns {
				if column != nil && column.PerShardID {
					aliases[name] = append(aliases[name], Fold(ref.alias))
				}
			}
		}
	}
	// A join of tied tables stays within one gene, where the id is unique.
	joinsAcross := len(p.plan.Groups) > 1 || p.plan.HomeTable != ""
	inCondition := []bool{false} // for each open parenthesis
	for i := 0; i < len(p.tokens) && len(aliases) > 0; i++ {
		last := len(inCondition) - 1
		switch owners := aliases[Fold(p.at(i).text)]; {
		case p.is(i, "("):
			inCondition = append(inCondition, inCondition[last])
		case p.is(i, ")"):
			inCondition = inCondition[:max(last, 1)]
		case p.is(i, "WHERE"):
			inCondition[last] = true
		case p.is(i, "ON", "USING"):
			inCondition[last] = joinsAcross
		case p.is(i, "GROUP", "ORDER", "SET", "UNION", "RETURNING"):
			inCondition[last] = false
		case inCondition[last] && p.at(i).isName() && owners != nil && (!p.is(i-1, ".") || slices.Contains(owners, Fold(p.at(i-2).text))):
			return true
		}
	}
	return false
}
