package main

func Example() {
	main()
	// Output:
	// paid with 2 items
	// no key: true
	// two shards: true
}
