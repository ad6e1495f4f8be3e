package orderno

// RemoveFence lets the generator issue past the end of its lease, to show that tests would notice.
func (g *Generator) RemoveFence() {
	if s := g.current.Load().span.Load(); s != nil {
		s.end.Store(g.fields.time.max)
	}
}
