package main

func Example() {
	main()
	// Output:
	// average by status: [{new 750} {paid 600}]
	// cents by city: [{Lima 4200} {Oslo 3600}]
	// top two by status: [{new 1200} {new 900} {paid 1100} {paid 1000}]
	// step 1 runs on [db0 db1 db2 db3]
	// step 2 runs on [db0]
	// export: 12 11 10 9 8 7 6 5 4 3 2 1
}
