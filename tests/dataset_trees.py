"""A few generated files in each dataset's real layout, traps included."""

import shutil

import h5py
import numpy as np
import scipy.io
from helpers import write_image, write_market

MARKET_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")


def images(root, *names):
    for name in names:
        write_image(root / name)
        (root / name).with_name("Thumbs.db").write_bytes(b"")


def in_folders(root, folders, *groups):
    for folder, names in zip(folders, groups, strict=True):
        images(root / folder, *names.split())


def lines(path, *entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\r\n".join([*entries, "", ""]).encode())


def market_500k(root):
    images(write_market(root), "images/0000_c2s1_000001_00.jpg", "images/0000_c5s1_000002_00.jpg")


def duke(root):
    train, gallery = "0001_c2_f0046182.jpg 0001_c8_f0046302.jpg", "0005_c1_f0047105.jpg 0002_c1_f0044158.jpg"
    in_folders(root, MARKET_FOLDERS, train, "0005_c2_f0046985.jpg", gallery)


def cuhk01(root):
    images(root, *(f"campus/{person:04d}{shot:03d}.png" for person in (1, 2, 971) for shot in (1, 2, 3, 4)))


def cuhk02(root):
    names = [f"P{p}/cam{c}/{i}_0000{c}.png" for p in range(1, 6) for c in (1, 2) for i in ("001", "973")]
    images(root / "Dataset", *names)


def cuhk03_folders(root):
    for boxes, extra in (("detected", ""), ("labeled", " 0001_c2_7.png")):
        in_folders(
            root / boxes, MARKET_FOLDERS, "0001_c1_1.png 0001_c2_6.png" + extra, "0003_c1_22.png", "0003_c2_27.png"
        )


def cuhk03_pixels(pair, row, slot):
    return np.random.default_rng([pair, row, slot]).integers(0, 256, (20 + slot, 9, 3), np.uint8)


def cuhk03_mat(root):
    (root / "cuhk03_release").mkdir(parents=True)
    entries = []
    with h5py.File(root / "cuhk03_release/cuhk-03.mat", "w", userblock_size=512) as file:
        pairs = file.create_dataset("detected", (1, 5), h5py.ref_dtype)
        for pair in range(1, 6):
            table = file.create_dataset(f"#refs#/{pair}", (10, 2), h5py.ref_dtype)
            pairs[0, pair - 1] = table.ref
            for row, slot in ((row, slot) for row in (1, 2) for slot in range(1, 11)):
                pixels = cuhk03_pixels(pair, row, slot).T if slot in (1, 7) else np.zeros(2, np.uint64)
                table[slot - 1, row - 1] = file.create_dataset(f"#refs#/{pair}-{row}-{slot}", data=pixels).ref
                if slot in (1, 7):
                    view = 1 + (slot > 5)
                    entries.append((f"{pair}_{row:03d}_{view}_{slot:02d}.png", 2 * (pair - 1) + row, view))
    names, labels, cameras = zip(*entries, strict=True)
    columns = {"filelist": np.array(names, object), "labels": np.uint16(labels), "camId": np.uint8(cameras)}
    rows = {"train_idx": range(1, 17), "query_idx": (17, 19), "gallery_idx": (18, 20)}
    columns |= {name: np.array(numbers, np.uint16) for name, numbers in rows.items()}
    scipy.io.savemat(root / "cuhk03_new_protocol_config_detected.mat", columns, oned_as="column")


def msmt17(root, train="train", test="test"):
    lists = {
        "train": (train, "0000/0000_045_12_0303morning_0006_2.jpg", "0001/0001_046_01_0303morning_0006_12_ex.jpg"),
        "val": (train, "0000/0000_047_03_0303morning_0007_2.jpg"),
        "query": (test, "0000/0000_000_15_0113noon_1651_0.jpg"),
        "gallery": (test, "0000/0000_001_04_0113noon_1651_0.jpg", "3059/3059_042_04_0113noon_1651_0.jpg"),
    }
    for name, (folder, *paths) in lists.items():
        images(root / folder, *paths)
        lines(root / f"list_{name}.txt", *(f"{path} {int(path[:4])}" for path in paths))


def sysu_scenes(root):
    for scene in ("s1.jpg", "s14859.jpg"):
        write_image(root / "Image/SSM" / scene, size=(450, 450))
    boxes = {"p7": [("s14859.jpg", np.uint16([307, 40, 118, 403])), ("s1.jpg", np.uint8([66, 135, 98, 251]))]}
    boxes["p11934"] = [("s1.jpg", np.uint16([400, 10, 80, 30]))]
    scene_type = [(field, object) for field in ("imname", "idlocate", "ishard")]
    people = [(name, len(seen), np.array([(*box, 0) for box in seen], scene_type)) for name, seen in boxes.items()]
    (root / "annotation").mkdir()
    person_type = [(field, object) for field in ("idname", "nAppear", "scene")]
    scipy.io.savemat(root / "annotation/Person.mat", {"Person": np.array(people, person_type)})
    images(root, "__MACOSX/Image/SSM/._s1.jpg")


def airport(root):
    names = ("cam32/11001/a.jpg", "cam37/11001/a.jpg", "cam37/5/frame 9.png")
    images(root, *names)
    lines(root / "filepath.txt", *(name.replace("/", "\\") for name in names))


def three_dpes(root):
    images(root / "RGB", "100_3_FRAME_26_RGB.bmp", "99_847_FRAME_143_RGB.bmp", "99_850_FRAME_26_RGB.bmp")
    images(root, "MASK/100_3_FRAME_26_MASK.bmp", "Classi.jpg")


def prid2011(root):
    images(root / "single_shot/cam_a", *(f"person_{i:04d}.png" for i in (1, 2, 3, 200, 201)))
    images(root / "single_shot/cam_b", *(f"person_{i:04d}.png" for i in (1, 2, 3, 200, 201, 749)))
    images(root, "multi_shot/cam_a/person_0001/0125.png")


def grid(root):
    images(root / "probe", *(f"{i:04d}_1_25004_107_32_106_221.jpeg" for i in range(1, 5)))
    images(root / "gallery", *(f"{i:04d}_2_2502{n}_116_134_128_330.jpeg" for n, i in enumerate((1, 2, 3, 4, 0, 0))))
    cells = np.empty((1, 10), object)
    cells[0] = [{"first": 0, "second": 0, "third": np.uint8([1, 2 + trial % 2])} for trial in range(10)]
    scipy.io.savemat(root / "features_and_partitions.mat", {"trainIdxAll": cells})


def viper(root):
    in_folders(
        root,
        ("cam_a", "cam_b"),
        "000_45.bmp 001_45.bmp 004_0.bmp 873_315.bmp",
        "000_45.bmp 001_90.bmp 004_90.bmp 873_180.bmp",
    )


def ilids(root):
    images(root / "Persons", *(f"{i:04d}{n:03d}.jpg" for i in (1, 2, 119) for n in range(1, 4)))


def deepchange(root):
    # A match from the query's own camera counts if it is from another tracklet.
    for folder, person, walks in (
        ("train-set", 3, (0, 1)),
        ("val-set-query", 5, (2,)),
        ("val-set-gallery", 5, (2, 3)),
        ("test-set-query", 702, (4,)),
        ("test-set-gallery", 702, (4, 5)),
    ):
        names = {f"p{person:04d}_c01_2020101{walk}_172644_00040{len(folder) % 10}_bbox.jpg": walk for walk in walks}
        for name in names:
            write_image(root / folder / name, seed=None if "test" in folder else 0)  # Some files are identical.
        lines(root / f"{folder}-bbox.txt", *(f"{name},{walk}" for name, walk in names.items()))


def ltcc(root):
    gallery = "144_1_c11_011239.png 144_2_c1_011240.png 144_2_c2_011241.png"
    in_folders(root, ("train", "query", "test"), "000_1_c9_017008.png", "144_1_c1_011238.png", gallery)
    lines(root / "info/cloth-change_id_test.txt", "144")


def prcc(root):
    images(root / "rgb", *(f"{part}/092/{camera}_cropped_rgb010.jpg" for part in ("train", "val") for camera in "AC"))
    images(root / "rgb/test", *(f"{camera}/001/cropped_rgb010.jpg" for camera in "ABC"), "B/001/cropped_rgb011.jpg")
    images(root, "sketch/train/092/A_cropped_rgb010.jpg")


def vehicles(root):
    for part, folder, number in (("train", "train", 88), ("val", "train", 139), ("test", "test", 19)):
        names = [f"{kind}_{number:04d}_cam{camera}.jpg" for kind in ("car", "truck") for camera in (2, 1)]
        images(root / "images" / folder, *names)
        lines(root / f"{part}.txt", *names)


def nkup(root):
    in_folders(
        root,
        MARKET_FOLDERS,
        "0005_D0912_C03S01_00151.jpg",
        "0005_D0913_C15S01_00151.jpg",
        "0005_D0912_C03S02_00001.jpg 0100_D0912_C03S02_00001.jpg",
    )


def real28(root):
    in_folders(root, ("query", "gallery"), "01_02_03_04.jpeg", "01_01_01_04.jpg 02_01_01_01.jpeg")


def celeb_reid(root):
    in_folders(root, ("train", "query", "gallery"), "1_1_0.jpg 1_12_0.jpg", "1_10_0.jpg", "1_11_0.jpg 2_1_0.jpg")


def veri776(root):
    query = "0002_c002_00030600_0.jpg"
    in_folders(
        root,
        ("image_train", "image_query", "image_test"),
        "0001_c001_00016450_0.jpg",
        query,
        f"{query} 0002_c020_00030605_1.jpg",
    )
    shutil.copy(root / "image_query" / query, root / "image_test")


def pallet_block502(root):
    for folder in ("camera-0-light-off", "camera-1-light-on"):
        images(root / folder, *(f"cropped_{b}_{view}.jpg" for b in (1, 3, 5) for view in ("C", "RL", "RR", "L", "R")))


def pallet_subset(root):
    for view in ("C", "RL"):
        names = (f"cropped_{block}_{view}{lighting}.jpeg" for block in (1, 3, 5) for lighting in ("", "_light_on"))
        images(root / "CycleGAN input & output/Unfiltered" / view, *names)


def pallet_block32965(root):
    for block in (1001000000000033905, 1001000000000033906):
        images(root / str(block % 2), *(f"pf_{block}_cam_{c}_{frame}.jpg" for c in (1, 2) for frame in (990, 1990)))
